"""Pinned arrays, and what the pools hold."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends.commands import HOST
from .._plan.tracker import READ
from .._run.views import Shape, ndarray_at
from .context import Context
from .operands import operand


@dataclass(frozen=True)
class MemoryStatistics:
    """Bytes, of one device except for `pinned`."""

    #: In arrays, and in dropped arrays that unfinished tasks still use.
    allocated: int
    #: Taken from the driver: `allocated` and the cache.
    reserved: int
    #: The most that `allocated` has been.
    peak: int
    #: Page-locked host memory: staging buffers, pinned arrays and their cache.
    pinned: int
    #: As the driver reports them.
    free: int
    total: int


def statistics(context: Context) -> MemoryStatistics:
    runtime, site = context.runtime, context.scope.site
    free, total = 0, site.device.total_memory
    if not context.closed and context.engine.death is None:
        with runtime.backend.bound(site.number):
            free, total = runtime.backend.memory_info(site.number)
        context.engine.poll()
        runtime.collect()
    with context.engine.lock:
        heap, pinned = site.heap, runtime.pinned.pool.reserved
        return MemoryStatistics(heap.allocated, heap.pool.reserved, heap.peak, pinned, free, total)


async def pinned(context: Context, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    heap = context.runtime.pinned
    nbytes = math.prod(shape) * dtype.itemsize

    def allocate() -> NDArray[Any]:
        lease = heap.allocate(max(nbytes, 1))
        raw = ndarray_at(lease.block.address, (max(nbytes, 1),), None, "|u1", heap.export(lease))
        return np.ndarray(shape, dtype, raw)

    return await context.run_chore("pinned", allocate)


def is_pinned(context: Context, array: Any) -> bool:
    view = operand(context, "is_pinned", "the array", array, READ).view
    return view.device == HOST and context.runtime.copier.is_pinned(view)


async def empty_cache(context: Context) -> None:
    runtime = context.runtime

    def free() -> None:
        runtime.engine.poll()
        for heap in (*runtime.heaps, runtime.pinned):
            heap.free(heap.shed())

    await context.run_chore("empty_cache", free)
