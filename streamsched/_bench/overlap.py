"""How well copies and kernels overlap."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing
from typing import Final

import numpy as np
from numpy.typing import NDArray

from .. import Array, Kernel, Scheduler, Task
from .bench import Bench, device_seconds
from .measure import Figures, busy_loop, expect, medians, microseconds_since
from .three_streams import ThreeStreams

Batch = NDArray[np.int32]
#: Puts batches through the three stages, and passes each result to a consumer, in order.
Runner = Callable[[list[Batch], Callable[[Batch], object]], Awaitable[None]]

STAGE: Final = 2e-3
_DEPTH: Final = 3
#: Distinct batches, which the list repeats. No two of those in flight are the same.
_INPUTS: Final = _DEPTH + 1


class _Stages:
    """Upload, kernel and download, each of one length, run in several ways."""

    def __init__(self, bench: Bench, sched: Scheduler, stage: Kernel, pinned: list[Batch]) -> None:
        self._bench = bench
        self._sched = sched
        self._stage = stage
        self._ticks = bench.ticks(STAGE)
        self._inputs, self.outputs = pinned[:_INPUTS], pinned[_INPUTS:]
        self._size = pinned[0].size
        for number, batch in enumerate(self._inputs):
            batch[:] = np.arange(number, number + self._size, dtype="int32")

    async def compare(self, ours: Runner, peer: Runner) -> Figures:
        await self._check(ours)
        await self._check(peer)
        rounds = self._bench.size(5, 1)
        our_rate, peer_rate = await medians(rounds, self._timer(ours), self._timer(peer))
        return Figures("batches/s", our_rate, peer_rate, details={"batch_bytes": 4 * self._size})

    async def from_list(self, batches: Iterable[Batch], consume: Callable[[Batch], object]) -> None:
        async with self._sched.pipeline(self._step, batches, _DEPTH) as results:
            async for result in results:
                consume(result)

    async def from_generator(
        self, batches: list[Batch], consume: Callable[[Batch], object]
    ) -> None:
        await self.from_list((batch for batch in batches), consume)

    async def while_busy(self, batches: list[Batch], consume: Callable[[Batch], object]) -> None:
        async with busy_loop():
            await self.from_list(batches, consume)

    async def one_stream(self, batches: list[Batch], consume: Callable[[Batch], object]) -> None:
        """Work is queued ahead here too, so the stream never waits for the host."""
        sched, outputs = self._sched, self.outputs
        x = sched.empty(self._size, "int32")
        downloads: list[Task[None]] = []
        with sched.on(sched.streams[0]):
            for number in range(len(batches) + _DEPTH):
                if number >= _DEPTH:
                    await downloads[number - _DEPTH]
                    consume(outputs[number % _DEPTH])
                if number < len(batches):
                    sched.copy(x, batches[number])
                    downloads.append(sched.copy(outputs[number % _DEPTH], self._step(x)))

    def _step(self, x: Array) -> Array:
        self._sched.launch(self._stage, self._ticks, x, self._size, grid=1, block=1)
        return x

    def _batches(self, count: int) -> list[Batch]:
        return [self._inputs[number % _INPUTS] for number in range(count)]

    def _timer(self, runner: Runner) -> Callable[[], Awaitable[float]]:
        batches = self._batches(self._bench.size(100, 6))

        async def rate() -> float:
            start = time.perf_counter()
            await runner(batches, len)
            return len(batches) / (time.perf_counter() - start)

        return rate

    async def _check(self, runner: Runner) -> None:
        batches = self._batches(_INPUTS + 1)
        verdicts: list[bool] = []

        def consume(result: Batch) -> None:
            expected = batches[len(verdicts)].copy()
            expected[[0, -1]] += 1
            verdicts.append(np.array_equal(result, expected))

        with self._bench.executing():
            await runner(batches, consume)
        expect(verdicts == [True] * len(batches), "a pipeline")


@asynccontextmanager
async def three_stages(bench: Bench) -> AsyncIterator[_Stages]:
    async with bench.timed() as (sched, module):
        size = await batch_size(bench, sched)
        pinned = [await sched.pinned(size, "int32") for _ in range(_INPUTS + _DEPTH)]
        yield _Stages(bench, sched, module["stage"], pinned)


async def batch_size(bench: Bench, sched: Scheduler) -> int:
    """Return how many elements the slower direction copies in the time of a stage."""
    size = bench.size(1 << 22, 1 << 18)
    host, x = await sched.pinned(size, "int32"), sched.empty(size, "int32")
    upload = await device_seconds(sched, lambda: sched.copy(x, host))
    download = await device_seconds(sched, lambda: sched.copy(host, x))
    # A quick run has no use for balanced stages, and filling the batches would be most of it.
    seconds = STAGE / bench.size(1, 10)
    return max(2, round(size * seconds / max(upload, download)))


async def against_one_stream(bench: Bench) -> Figures:
    async with three_stages(bench) as stages:
        return await stages.compare(stages.from_list, stages.one_stream)


async def against_three_streams(bench: Bench) -> Figures:
    peer = bench.peer
    async with three_stages(bench) as stages:
        with closing(ThreeStreams(peer, stages.outputs, bench.ticks(STAGE))) as by_hand:
            return await stages.compare(stages.from_list, by_hand.run)


async def from_generator(bench: Bench) -> Figures:
    async with three_stages(bench) as stages:
        return await stages.compare(stages.from_generator, stages.from_list)


async def while_busy(bench: Bench) -> Figures:
    async with three_stages(bench) as stages:
        return await stages.compare(stages.while_busy, stages.from_list)


async def four_kernels(bench: Bench) -> Figures:
    async with bench.timed(streams=4) as (sched, module):
        ticks = bench.ticks(0.02)

        with bench.executing():
            marks = [sched.zeros(2, "int32") for _ in range(4)]
            await sched.join()

        async def naps(count: int) -> float:
            start = time.perf_counter()
            for array in marks[:count]:
                sched.launch(module["stage"], ticks, array, 2, grid=1, block=1)
            await sched.join()
            return microseconds_since(start) / 1000

        with bench.executing():
            await naps(4)
            expect(all([(await sched.to_host(one) == 1).all() for one in marks]), "four kernels")
        four, one = await medians(bench.size(9, 1), lambda: naps(4), lambda: naps(1))
    return Figures("ms", four, one)
