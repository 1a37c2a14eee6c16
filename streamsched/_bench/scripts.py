"""Programs with no event loop: a prefetching loop, and threads that submit."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Final

import anyio
import numpy as np

from .. import Array, Scheduler, block, prefetch
from .bench import Bench
from .measure import Figures, cpu_microseconds_since, expect, medians
from .overlap import STAGE, Batch, batch_size

_Feed = Callable[[Iterable[Batch]], Iterator[Array]]

_THREADS: Final = 4
_N: Final = 256


async def prefetching(bench: Bench, refilled: bool = False) -> Figures:
    async with bench.timed() as (sched, module):
        buffer = await sched.pinned(await batch_size(bench, sched), "int32")
        size = len(buffer) if refilled or bench.quick else await _pageable_size(sched, len(buffer))
        ticks = bench.ticks(STAGE)

        def load(count: int) -> Iterator[Batch]:
            return map(loaded, range(count))

        def loaded(number: int) -> Batch:
            time.sleep(STAGE)
            batch = buffer if refilled else np.empty(size, "int32")
            batch[-1] = number
            return batch

        def serial(batches: Iterable[Batch]) -> Iterator[Array]:
            x = sched.empty(size, "int32")
            for batch in batches:
                block(sched.copy(x, batch))
                yield x

        def ahead(batches: Iterable[Batch]) -> Iterator[Array]:
            return map(sched.wrap, prefetch(batches, bench.device, background=True))

        def steps(feed: _Feed, count: int) -> Iterator[Array]:
            for x in feed(load(count)):
                block(sched.launch(module["stage"], ticks, x, size, grid=1, block=1))
                yield x

        def check(feed: _Feed) -> None:
            with bench.executing():
                marks = [block(sched.to_host(x[-1:]))[0] for x in steps(feed, 4)]
            expect(marks == [1, 2, 3, 4], "a training loop")

        def rate(feed: _Feed) -> float:
            count, start = bench.size(300, 4), time.perf_counter()
            return sum(1 for _ in steps(feed, count)) / (time.perf_counter() - start)

        for feed in (ahead, serial):
            await anyio.to_thread.run_sync(check, feed)
        contenders = [partial(anyio.to_thread.run_sync, rate, feed) for feed in (ahead, serial)]
        ours, peer = await medians(bench.size(3, 1), *contenders)
    return Figures("batches/s", ours, peer, details={"batch_bytes": 4 * size})


async def _pageable_size(sched: Scheduler, size: int) -> int:
    """Return how many elements of ordinary memory are uploaded in the time of a stage."""
    for _ in range(3):  # The time is not in proportion to the size.
        host, x, times = np.ones(size, "int32"), sched.empty(size, "int32"), []
        for _ in range(9):
            start = time.perf_counter()
            await sched.copy(x, host)
            times.append(time.perf_counter() - start)
        size = max(2, round(size * STAGE / statistics.median(times)))
    return size


async def threads(bench: Bench) -> Figures:
    async with bench.instant() as (sched, module):
        saxpy = module["saxpy"]

        def submit(count: int, y: Array) -> None:
            for _ in range(count):
                sched.launch(saxpy, 2.0, x, y, _N, grid=1, block=_N)

        async def cost(pool: ThreadPoolExecutor, count: int) -> float:
            start = time.process_time()
            await anyio.to_thread.run_sync(lambda: list(pool.map(partial(submit, count), ys)))
            await sched.join()
            return cpu_microseconds_since(start) / (count * _THREADS)

        with ThreadPoolExecutor(_THREADS) as several, ThreadPoolExecutor(1) as one:
            with bench.executing():
                x = sched.to_device(np.ones(_N, "float32"))
                ys = [sched.zeros(_N, "float32") for _ in range(_THREADS)]
                await cost(several, 8)
                expect(all((y == 16).all() for y in await sched.to_host(ys)), "four threads")
            # Long enough for the interpreter to switch between them several times.
            count = bench.size(10_000, 20)
            contenders = [partial(cost, pool, count) for pool in (several, one)]
            ours, peer = await medians(bench.size(9, 1), *contenders)
    return Figures("us", ours, peer)
