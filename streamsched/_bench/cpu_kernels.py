"""A kernel on the CPU device, whichever device the other rows use."""

from __future__ import annotations

import time

import numpy as np

from .. import Scheduler
from .bench import SOURCE, Bench
from .measure import Figures, expect, medians, microseconds_since


async def saxpy(bench: Bench) -> Figures:
    n = bench.size(1 << 24, 1 << 20)
    host_x = (np.arange(n) % 251).astype("float32")
    host_y, scratch = np.zeros_like(host_x), np.empty_like(host_x)
    async with Scheduler("cpu") as sched:
        kernel = await sched.compile(SOURCE, "saxpy")
        x, y = sched.to_device(host_x), sched.zeros(n, "float32")
        await sched.join()

        async def ours() -> float:
            start = time.perf_counter()
            await sched.launch(kernel, 2.0, x, y, n, grid=n // 256, block=256)
            return microseconds_since(start) / 1000

        async def numpy() -> float:
            start = time.perf_counter()
            np.add(host_y, np.multiply(host_x, 2, out=scratch), out=host_y)
            return microseconds_since(start) / 1000

        our_time, peer_time = await medians(bench.size(21, 3), ours, numpy)
        expect(np.array_equal(await sched.to_host(y), host_y), "saxpy on the CPU")
    return Figures("ms", our_time, peer_time, details={"elements": n})
