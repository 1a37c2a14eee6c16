"""Pinned arrays, and what the pools hold."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._backends.commands import HOST
from .._plan.tracker import READ
from .._run.heap import Export
from .._run.node import Node, host_node
from .._run.views import Shape, ndarray_at
from .array import Array
from .context import Context
from .operands import operand

_WORTH_PINNING: Final = 64 << 10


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
        return _array_in(heap.export(heap.allocate(max(nbytes, 1))), shape, dtype)

    return await context.run_chore("pinned", allocate)


class PinnedResults:
    """Pinned arrays for a pipeline to download into, which spares a copy on the host.

    It never waits, and has at most `count` out, so a caller who keeps results pins no more. The
    loop's thread owns it.
    """

    def __init__(self, context: Context, count: int) -> None:
        self._context = context
        self._count = count
        self._out: weakref.WeakSet[Export] = weakref.WeakSet()
        self._stocking: Node | None = None

    def take(self, like: Array) -> NDArray[Any] | None:
        missing = self._count - len(self._out)
        heap, nbytes = self._context.runtime.pinned, like.nbytes
        if not missing or nbytes < _WORTH_PINNING or self._context.runtime.backend.copies_pageable:
            return None
        lease = heap.allocate_cached(nbytes)
        if lease is not None:
            export = heap.export(lease)
            self._out.add(export)
            return _array_in(export, like.shape, like.dtype)
        if self._stocking is None or (self._stocking.finished and not self._stocking.failure):
            stock = partial(heap.stock, nbytes, missing)
            self._stocking = host_node("pinned", stock, self._context.runtime.chores)
            self._context.engine.submit(self._stocking)
        return None


def _array_in(export: Export, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    block = export.lease.block
    return np.ndarray(shape, dtype, ndarray_at(block.address, (block.size,), None, "|u1", export))


def is_pinned(context: Context, array: Any) -> bool:
    view = operand(context, "is_pinned", "the array", array, READ).view
    return view.device == HOST and context.runtime.copier.mover.is_pinned(view)


async def empty_cache(context: Context) -> None:
    runtime = context.runtime

    def free() -> None:
        runtime.engine.poll()
        for heap in (*runtime.heaps, runtime.pinned):
            heap.free(heap.shed())

    await context.run_chore("empty_cache", free)
