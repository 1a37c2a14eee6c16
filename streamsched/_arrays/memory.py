"""Pinned arrays, and what the pools hold."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import HOST
from .._memory import Export, Extent, Shape
from .._runtime import Runtime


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


def statistics(runtime: Runtime) -> MemoryStatistics:
    state = runtime.scope.state
    free, total = 0, state.device.total_memory
    if not runtime.closed and runtime.engine.fault is None:
        with runtime.engine.bound(state.number):
            free, total = runtime.backend.memory_info(state.number)
        runtime.engine.poll()
        runtime.engine.failures.release_frames()
        runtime.collect()
    pool, pinned = state.allocator, runtime.pinned.reserved
    return MemoryStatistics(pool.allocated, pool.reserved, pool.peak, pinned, free, total)


async def pinned(runtime: Runtime, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    pool = runtime.pinned
    nbytes = math.prod(shape) * dtype.itemsize

    def allocate() -> NDArray[Any]:
        export = Export(pool.allocate(max(nbytes, 1)))
        start, tracker = export.allocation.address, runtime.address_tracker
        runtime.addresses.add(export, Extent(start, start + nbytes, tracker, HOST, None))
        return array_in(export, shape, dtype)

    return await runtime.run_chore("pinned", allocate)


def array_in(export: Export, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    block = export.allocation
    # Not an array of bytes, so that the result is the base of its views, and tells their dtype.
    buffer: Any = (ctypes.c_char * block.size).from_address(block.address)
    buffer.export = export
    return np.ndarray(shape, dtype, buffer)


async def empty_cache(runtime: Runtime) -> None:
    def free() -> None:
        runtime.engine.poll()
        runtime.engine.failures.release_frames()
        for pool in runtime.pools:
            pool.shed()
            pool.free()

    await runtime.run_chore("empty_cache", free)
