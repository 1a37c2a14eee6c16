"""The pinned memory that pageable and strided copies pass through."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Final

import numpy as np

from .._backends.commands import HOST
from .._plan.tracker import Tracker
from .engine import Engine
from .heap import Heap
from .node import Quota
from .pool import Block, Pool, aligned
from .views import View

#: A copy up to this size may get a slot, and is then issued ahead like any other.
MAX_SLOT: Final = 4 << 20
#: Other copies wait for their dependencies and then move in chunks, two at a time.
CHUNK: Final = 2 << 20

_SLOT_BYTES: Final = 16 << 20
_MOVERS: Final = 4


class Staging:
    """One allocation, made at the start because pinning memory waits for the device.

    Slots may be held by stalled tasks for any time, so chunks have their own part. The engine's
    lock guards it.
    """

    def __init__(self, engine: Engine, pinned: Heap) -> None:
        #: Host jobs under this quota may call `chunks`.
        self.movers = Quota(_MOVERS)
        self._lock = engine.lock
        self._lease = pinned.allocate(_SLOT_BYTES + _MOVERS * 2 * CHUNK)
        self._tracker = Tracker()
        start = self._lease.block.address
        self._slots = Pool()
        self._slots.grow(start, _SLOT_BYTES)
        self._pairs = [start + _SLOT_BYTES + mover * 2 * CHUNK for mover in range(_MOVERS)]

    def slot(self, like: View) -> tuple[View, Callable[[], None]] | None:
        """Return a packed twin of a view and what frees it, under the lock, if there is room."""
        if like.nbytes > MAX_SLOT:
            return None
        with self._lock:
            block = self._slots.take(aligned(like.nbytes))
        if block is None:
            return None
        view = View(block.address, like.shape, None, like.dtype, HOST, self._tracker)
        return view, partial(self._free, block)

    @contextmanager
    def chunks(self) -> Iterator[list[View]]:
        start = self._pairs.pop()
        try:
            byte = np.dtype(np.uint8)
            yield [
                View(at, (CHUNK,), None, byte, HOST, self._tracker) for at in (start, start + CHUNK)
            ]
        finally:
            self._pairs.append(start)

    def _free(self, block: Block) -> None:
        self._slots.give(block, [])
