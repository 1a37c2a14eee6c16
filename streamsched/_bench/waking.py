"""How soon a waiter resumes, and what waiting costs."""

from __future__ import annotations

import time
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Final

import anyio
import numpy as np

from .._runtime import run_blocking
from .bench import Bench
from .measure import Figures, Skip, busy_loop, medians, microseconds_since
from .peer import Peer

_KERNEL: Final = 2e-3
_SHORT_KERNEL: Final = 20e-6


class _ThreadWaiter:
    """The usual way to await a GPU: a worker thread sleeps on an event."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._config = peer.core.LaunchConfig(grid=1, block=1)
        with peer.bound():
            self.stream = peer.device.create_stream()
            self._event = peer.device.create_event(peer.core.EventOptions(blocking_sync=True))

    def nap(self, stream: Any, ticks: int) -> None:
        self._peer.core.launch(stream, self._config, self._peer.kernels["nap"], np.int64(ticks))

    def record(self) -> None:
        self.stream.record(self._event)

    def block(self) -> None:
        self._event.sync()

    async def wait(self) -> None:
        await anyio.to_thread.run_sync(self._event.sync)


async def wake(bench: Bench) -> Figures:
    return await _wake(bench, nullcontext(), bench.size(300, 5))


async def wake_while_busy(bench: Bench) -> Figures:
    return await _wake(bench, busy_loop(), bench.size(50, 3))


async def wake_blocked(bench: Bench, kernel: float = _KERNEL) -> Figures:
    return await _wake(bench, nullcontext(), bench.size(round(0.6 / kernel), 3), kernel, True)


async def _wake(
    bench: Bench,
    load: AbstractAsyncContextManager[None],
    rounds: int,
    kernel: float = _KERNEL,
    blocking: bool = False,
) -> Figures:
    """Time from the end of a kernel to the waiter's resuming.

    The host cannot see that end without spinning. So the same call starts the long kernel for both
    contenders, which puts its end a known time later, and each awaits an empty kernel behind it.
    """
    peer = bench.peer
    async with bench.timed() as (sched, module):
        waiter, nap, ticks = _ThreadWaiter(peer), module["nap"], bench.ticks(kernel)
        with peer.bound():
            our_stream = peer.device.create_stream(sched.streams[0])

        async def ours() -> float:
            with peer.bound():
                waiter.nap(our_stream, ticks)
                end = time.perf_counter() + kernel
            with sched.on(sched.streams[0]):
                task = sched.launch(nap, 0, grid=1, block=1)
            run_blocking(task) if blocking else await task
            return microseconds_since(end)

        async def theirs() -> float:
            with peer.bound():
                waiter.nap(waiter.stream, ticks)
                end = time.perf_counter() + kernel
                waiter.nap(waiter.stream, 0)
                waiter.record()
            waiter.block() if blocking else await waiter.wait()
            return microseconds_since(end)

        await bench.check_naps(sched, nap, _KERNEL)
        async with load:
            our_delay, peer_delay = await medians(rounds, ours, theirs)
    return Figures("us", our_delay, peer_delay)


async def short_await(bench: Bench) -> Figures:
    rounds = bench.size(1000, 10)
    async with bench.timed() as (sched, module):
        nap, ticks = module["nap"], bench.ticks(_SHORT_KERNEL)

        async def ours() -> float:
            task = sched.launch(nap, ticks, grid=1, block=1)
            start = time.perf_counter()
            await task
            return microseconds_since(start)

        await bench.check_naps(sched, nap, _KERNEL)
        try:
            peer = bench.peer
        except Skip as reason:
            return Figures("us", (await medians(rounds, ours))[0], skipped=str(reason))
        waiter = _ThreadWaiter(peer)

        async def theirs() -> float:
            with peer.bound():
                waiter.nap(waiter.stream, ticks)
                waiter.record()
                start = time.perf_counter()
                await waiter.wait()
                return microseconds_since(start)

        our_time, peer_time = await medians(rounds, ours, theirs)
    return Figures("us", our_time, peer_time)


async def idle_cpu(bench: Bench) -> Figures:
    async with bench.timed() as (sched, module):
        ticks = bench.ticks(0.05 if bench.quick else 0.5)

        async def ours() -> float:
            task = sched.launch(module["nap"], ticks, grid=1, block=1)
            start, used = time.perf_counter(), time.process_time()
            await task
            return 100 * (time.process_time() - used) / (time.perf_counter() - start)

        await bench.check_naps(sched, module["nap"], _KERNEL)
        return Figures("%", (await medians(bench.size(3, 1), ours))[0])
