"""A small request, from a NumPy array to a NumPy array."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Final

import anyio
import numpy as np

from .bench import Bench
from .frameworks import Host
from .measure import Figures, cpu_microseconds_since, expect, medians
from .peer import Peer

_N: Final = 1024


async def request(
    bench: Bench, framework: str | None = None, at_once: int = 1, slow_driver: bool = False
) -> Figures:
    host, count = np.arange(_N, dtype="float32"), bench.size(200 if at_once == 1 else 20, 5)
    peer = bench.peer if framework is None else bench.framework(framework)
    async with bench.instant(slow_driver) as (sched, module):
        scale, saxpy = module["scale"], module["saxpy"]

        async def ours() -> Host:
            x, y = sched.to_device(host), sched.empty(_N, "float32")
            sched.launch(scale, 2.0, x, y, _N, grid=1, block=_N)
            sched.launch(saxpy, 3.0, x, y, _N, grid=1, block=_N)
            return await sched.to_host(y)

        async def client(serve: Callable[[], Awaitable[Host]]) -> None:
            for _ in range(count):
                await serve()

        async def cost(serve: Callable[[], Awaitable[Host]]) -> float:
            start = time.process_time()
            async with anyio.create_task_group() as clients:
                for _ in range(at_once):
                    clients.start_soon(client, serve)
            return cpu_microseconds_since(start) / count / at_once

        pinned = await sched.pinned((2, _N), "float32")
        opened = _by_hand(peer, pinned) if isinstance(peer, Peer) else nullcontext(peer.request)
        with opened as by_hand:

            async def theirs() -> Host:
                return by_hand(host)

            with bench.executing():
                for serve in (ours, theirs):
                    expect(np.array_equal(await serve(), 5 * host), "a request")
            our_time, peer_time = await medians(
                bench.size(21, 1), partial(cost, ours), partial(cost, theirs)
            )
    return Figures("us", our_time, peer_time)


@contextmanager
def _by_hand(peer: Peer, pinned: Host) -> Iterator[Callable[[Host], Host]]:
    """Through pinned buffers that are made once, with a record after each operation."""
    launch, config, kernels = peer.core.launch, peer.core.LaunchConfig, peer.kernels
    source, target = map(peer.buffer, pinned)

    def serve(host: Host) -> Host:
        pinned[0] = host
        x, y = (peer.device.allocate(host.nbytes, stream=stream) for _ in range(2))
        x.copy_from(source, stream=stream)
        stream.record()
        for name, factor in ("scale", 2.0), ("saxpy", 3.0):
            arguments = np.float32(factor), x, y, np.int32(_N)
            launch(stream, config(grid=1, block=_N), kernels[name], *arguments)
            stream.record()
        y.copy_to(target, stream=stream)
        stream.record().sync()
        result: Host = pinned[1].copy()
        return result

    with peer.bound():
        stream = peer.device.create_stream()
        try:
            yield serve
        finally:
            stream.close()
