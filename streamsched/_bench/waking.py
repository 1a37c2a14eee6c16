"""How soon a waiter resumes, and what waiting costs."""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any, Final

import anyio
import numpy as np

from .. import Kernel, Scheduler, Task, block
from .bench import Bench
from .measure import Figures, Skip, busy_loop, expect, medians, microseconds_since
from .peer import Peer, poll

_KERNEL: Final = 2e-3
_SHORT_KERNEL: Final = 20e-6


class _Waiter:
    """A stream with one event that is used again and again."""

    def __init__(self, peer: Peer, sleeps: bool) -> None:
        self._peer = peer
        self._config = peer.core.LaunchConfig(grid=1, block=1)
        with peer.bound():
            self.stream = peer.device.create_stream()
            self.event = peer.device.create_event(peer.core.EventOptions(blocking_sync=sleeps))

    def nap(self, stream: Any, ticks: int) -> None:
        self._peer.core.launch(stream, self._config, self._peer.kernels["nap"], np.int64(ticks), 0)

    def record(self) -> None:
        self.stream.record(self.event)


async def _check_nap(bench: Bench, sched: Scheduler, nap: Kernel, blocking: bool = False) -> None:
    """The kernel marks host memory as it ends, so a wait must find the mark there."""
    woken = await sched.pinned(1, "int32")
    woken[0] = 0
    with bench.executing():
        task = sched.launch(nap, bench.ticks(_KERNEL), woken, grid=1, block=1)
        await anyio.to_thread.run_sync(block, task) if blocking else await task
        expect(woken[0] == 1, "a wait for a kernel")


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
    peer, loop = bench.peer, asyncio.get_running_loop()
    async with bench.timed() as (sched, module):
        waiter, nap, ticks = _Waiter(peer, sleeps=True), module["nap"], bench.ticks(kernel)
        with peer.bound():
            our_stream = peer.device.create_stream(sched.streams[0])

        def start(stream: Any) -> float:
            with peer.bound():
                waiter.nap(stream, ticks)
                return time.perf_counter() + kernel

        def follow() -> Task[None]:
            with sched.on(sched.streams[0]):
                return sched.launch(nap, 0, None, grid=1, block=1)

        def follow_by_hand() -> None:
            with peer.bound():
                waiter.nap(waiter.stream, 0)
                waiter.record()

        def blocked(stream: Any) -> float:
            end = start(stream)
            if stream is our_stream:
                block(follow())
            else:
                follow_by_hand()
                waiter.event.sync()
            return microseconds_since(end)

        async def delay(stream: Any) -> float:
            if blocking:
                return await loop.run_in_executor(thread, blocked, stream)
            end = start(stream)
            if stream is our_stream:
                await follow()
            else:
                follow_by_hand()
                await loop.run_in_executor(thread, waiter.event.sync)
            return microseconds_since(end)

        await _check_nap(bench, sched, nap, blocking)
        with ThreadPoolExecutor(1) as thread:
            async with load:
                contenders = partial(delay, our_stream), partial(delay, waiter.stream)
                our_delay, peer_delay = await medians(rounds, *contenders)
    return Figures("us", our_delay, peer_delay)


async def short_await(bench: Bench) -> Figures:
    rounds = bench.size(1000, 10)
    async with bench.timed() as (sched, module):
        nap, ticks = module["nap"], bench.ticks(_SHORT_KERNEL)

        async def ours() -> float:
            task = sched.launch(nap, ticks, None, grid=1, block=1)
            start = time.perf_counter()
            await task
            return microseconds_since(start)

        await _check_nap(bench, sched, nap)
        try:
            peer = bench.peer
        except Skip as reason:
            return Figures("us", (await medians(rounds, ours))[0], skipped=str(reason))
        waiter = _Waiter(peer, sleeps=False)

        async def theirs() -> float:
            with peer.bound():
                waiter.nap(waiter.stream, ticks)
                waiter.record()
                start = time.perf_counter()
                await poll(waiter.event)
                return microseconds_since(start)

        our_time, peer_time = await medians(rounds, ours, theirs)
    return Figures("us", our_time, peer_time)


async def idle_cpu(bench: Bench) -> Figures:
    async with bench.timed() as (sched, module):
        ticks = bench.ticks(0.05 if bench.quick else 0.5)

        async def ours() -> float:
            task = sched.launch(module["nap"], ticks, None, grid=1, block=1)
            start, used = time.perf_counter(), time.process_time()
            await task
            return 100 * (time.process_time() - used) / (time.perf_counter() - start)

        await _check_nap(bench, sched, module["nap"])
        return Figures("%", (await medians(bench.size(3, 1), ours))[0])
