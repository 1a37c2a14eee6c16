"""Whether a backlog makes each task dearer, and what it takes in memory."""

from __future__ import annotations

import ctypes
import os
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Final

import numpy as np

from streamsched import Array, Kernel, Scheduler, Task
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, Skip, expect, medians, microseconds_since

_libc: Final = ctypes.CDLL(None) if os.name == "posix" else ctypes.CDLL("msvcrt")


async def pending_tasks(bench: Bench) -> Figures:
    count = bench.size(100_000, 2000)
    async with bench.instant(max_pending=2 * count) as (sched, module):
        y = sched.empty(1, "float32")
        return await _against_a_tenth(bench, sched, module["saxpy"], y, [y] * count, rounds=5)


async def live_slices(bench: Bench) -> Figures:
    count = bench.size(10_000, 1000)
    async with bench.instant() as (sched, module):
        y = sched.empty(count, "float32")
        slices = [y[index : index + 1] for index in range(count)]
        return await _against_a_tenth(bench, sched, module["saxpy"], y, slices, rounds=25)


async def task_memory(bench: Bench) -> Figures:
    """Python's allocator and C's are read in turn, since `tracemalloc` itself allocates."""
    if not hasattr(_libc, "mallinfo2"):
        raise Skip("native memory is read through glibc's mallinfo2")
    count = bench.size(20_000, 2000)
    native = await _growth(bench, count, _allocated_by_c)
    tracemalloc.start()
    try:
        python = await _growth(bench, count, lambda: tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return Figures("bytes", python + native, details={"python": python, "native": native})


async def _growth(bench: Bench, count: int, used: Callable[[], int]) -> float:
    async with bench.instant() as (sched, module):
        tasks: list[Task[None] | None] = [None] * count
        with bench.executing():
            x, y = sched.to_device(np.ones(1, "float32")), sched.zeros(1, "float32")
            with held(sched, y):
                before = used()
                for index in range(count):
                    # A scalar of its own, so that no two tasks can share their arguments.
                    tasks[index] = sched.launch(
                        module["saxpy"], index % 99, x, y, 1, grid=1, block=1
                    )
                growth = used() - before
            expected = sum(index % 99 for index in range(count))
            expect(await sched.to_host(y) == expected, "a backlog of launches")
    return growth / count


class _MallocInfo(ctypes.Structure):
    _fields_ = (("figures", ctypes.c_size_t * 10),)


def _allocated_by_c() -> int:
    _libc.mallinfo2.restype = _MallocInfo
    figures = _libc.mallinfo2().figures
    return int(figures[4] + figures[7])  # Mapped, and in use on the heap.


async def _against_a_tenth(
    bench: Bench,
    sched: Scheduler,
    saxpy: Kernel,
    whole: Array,
    targets: Sequence[Array],
    rounds: int,
) -> Figures:
    """Time a task for each target, none of which can start until all have been submitted."""
    x = sched.empty(1, "float32")

    async def cost(count: int) -> float:
        chosen = targets[:count]
        start = time.perf_counter()
        with held(sched, whole):
            for y in chosen:
                sched.launch(saxpy, 2.0, x, y, 1, grid=1, block=1)
        await sched.join()
        return microseconds_since(start) / count

    count = len(targets)
    with bench.executing():
        sched.fill(x, 1)
        sched.fill(whole, 0)
        await cost(count // 10)
        expect((await sched.to_host(whole)).sum() == 2 * (count // 10), "a backlog of launches")

    async def tenths() -> float:
        # As much work in all as the other contender, so that both meet the same noise.
        return sum([await cost(count // 10) for _ in range(10)]) / 10

    many, few = await medians(bench.size(rounds, 1), lambda: cost(count), tenths)
    return Figures("us", many, few, details={"tasks": count})


@contextmanager
def held(sched: Scheduler, array: Array) -> Iterator[None]:
    """Keep an array busy throughout the block."""
    release = threading.Event()

    def hold(_: Any) -> None:
        release.wait()

    sched.run_on_host(hold, array)
    try:
        yield
    finally:
        release.set()
