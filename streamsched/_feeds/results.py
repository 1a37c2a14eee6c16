"""Where a pipeline's downloads go."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Final

from numpy.typing import NDArray

from .._arrays import Array, array_in
from .._engine import Future, host_step
from .._memory import Export
from .._runtime import Runtime

_WORTH_PINNING: Final = 64 << 10


class PinnedResults:
    """Pinned arrays for a pipeline to download into, which spares a copy on the host.

    It never waits, and has at most `count` out, so a caller who keeps results pins no more. The
    loop's thread owns it.
    """

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime = runtime
        self._count = count
        self._out: weakref.WeakSet[Export] = weakref.WeakSet()
        self._stocking: Future | None = None

    def take(self, like: Array) -> NDArray[Any] | None:
        missing = self._count - len(self._out)
        pool, nbytes = self._runtime.pinned, like.nbytes
        if not missing or nbytes < _WORTH_PINNING or self._runtime.backend.copies_pageable:
            return None
        block = pool.take(nbytes, nbytes, True)
        if block is not None:
            export = Export(block)
            self._out.add(export)
            return array_in(export, like.shape, like.dtype)
        if self._stocking is None or (self._stocking._finished and not self._stocking._failure):
            step = host_step(partial(pool.stock, nbytes, missing), self._runtime.chores)
            self._stocking = self._runtime.engine.submit("pinned", [step])
        return None
