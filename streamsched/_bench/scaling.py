"""Whether a backlog makes each task dearer."""

from __future__ import annotations

import threading
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._api.array import Array
from .._api.kernel import Kernel
from .._api.scheduler import Scheduler
from .._api.task import Task
from .bench import Bench
from .measure import Figures, medians, microseconds_since


async def pending_tasks(bench: Bench) -> Figures:
    count = bench.size(100_000, 2000)
    async with bench.instant(max_pending=2 * count) as (sched, module):
        y = sched.zeros(1, "float32")
        return await _against_a_tenth(bench, sched, module["saxpy"], y, [y] * count, rounds=5)


async def live_slices(bench: Bench) -> Figures:
    count = bench.size(10_000, 1000)
    async with bench.instant() as (sched, module):
        y = sched.zeros(count, "float32")
        slices = [y[index : index + 1] for index in range(count)]
        return await _against_a_tenth(bench, sched, module["saxpy"], y, slices, rounds=25)


async def task_memory(bench: Bench) -> Figures:
    count = bench.size(20_000, 2000)
    async with bench.instant() as (sched, module):
        saxpy, x, y = module["saxpy"], sched.zeros(1, "float32"), sched.zeros(1, "float32")
        tasks: list[Task[None] | None] = [None] * count
        with _held(sched, y):
            tracemalloc.start()
            try:
                for index in range(count):
                    # A scalar of its own, so that no two tasks can share their arguments.
                    tasks[index] = sched.launch(saxpy, float(index), x, y, 1, grid=1, block=1)
                used = tracemalloc.get_traced_memory()[0]
            finally:
                tracemalloc.stop()
    return Figures("bytes", used / count)


async def _against_a_tenth(
    bench: Bench,
    sched: Scheduler,
    saxpy: Kernel,
    whole: Array,
    targets: Sequence[Array],
    rounds: int,
) -> Figures:
    """Time a task for each target, none of which can start until all have been submitted."""
    x = sched.zeros(1, "float32")

    async def cost(count: int) -> float:
        chosen = targets[:count]
        start = time.perf_counter()
        with _held(sched, whole):
            for y in chosen:
                sched.launch(saxpy, 2.0, x, y, 1, grid=1, block=1)
        await sched.join()
        return microseconds_since(start) / count

    count = len(targets)

    async def tenths() -> float:
        # As much work in all as the other contender, so that both meet the same noise.
        return sum([await cost(count // 10) for _ in range(10)]) / 10

    many, few = await medians(bench.size(rounds, 1), lambda: cost(count), tenths)
    return Figures("us", many, few, details={"tasks": count})


@contextmanager
def _held(sched: Scheduler, array: Array) -> Iterator[None]:
    """Keep an array busy throughout the block."""
    release = threading.Event()

    def hold(_: Any) -> None:
        release.wait()

    sched.run_on_host(hold, array)
    try:
        yield
    finally:
        release.set()
