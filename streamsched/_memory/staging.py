"""The pinned memory that pageable and strided copies pass through."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

import numpy as np

from .._backends import HOST
from .._engine import Tracker
from .allocator import CachingAllocator
from .native import Export, Slots, View

#: Copies without a slot wait for their dependencies and then move in chunks, two at a time.
_CHUNK: Final = 2 << 20
_WIDE_CHUNK: Final = 8 << 20

_SLOT_BYTES: Final = 16 << 20
_MOVERS: Final = 4


class Staging:
    """One allocation, made at the start because pinning memory waits for the device.

    Slots may be held by stalled tasks for any time, so chunks have their own part. Any thread may
    use it.
    """

    def __init__(self, pinned: CachingAllocator) -> None:
        #: Host jobs under this limiter may call `chunks`.
        self.movers = pinned.engine.threads.add_limiter(_MOVERS)
        self._pinned, self._tracker = pinned, Tracker()
        self._allocations = [pinned.allocate(_SLOT_BYTES + _MOVERS * 2 * _CHUNK)]
        start = self._allocations[0].address
        self.slots = Slots(start, _SLOT_BYTES)
        self._rings = self._cut(start + _SLOT_BYTES, _MOVERS, 2, _CHUNK)

    def widen(self) -> None:
        """Pin more, for a scheduler that will keep the bus busy. Each chunk takes the GIL."""
        self._allocations.append(block := self._pinned.allocate(2 * 4 * _WIDE_CHUNK))
        self._rings += self._cut(block.address, 2, 4, _WIDE_CHUNK)

    def close(self) -> None:
        self.slots.close(Export(self._allocations[0]))

    def slot(self, like: View) -> View | None:
        """Return a packed twin of a view, which owns its slot, if there is room."""
        slot = self.slots.take(like.nbytes)
        return slot and View(slot.address, like.shape, None, like.dtype, HOST, self._tracker, slot)

    @contextmanager
    def chunks(self) -> Iterator[list[View]]:
        ring = self._rings.pop()
        try:
            yield ring
        finally:
            self._rings.insert(len(self._rings) if ring[0].nbytes > _CHUNK else 0, ring)

    def _cut(self, start: int, rings: int, length: int, size: int) -> list[list[View]]:
        byte, places = np.dtype(np.uint8), range(start, start + rings * length * size, size)
        views = [View(at, (size,), None, byte, HOST, self._tracker) for at in places]
        return [views[at : at + length] for at in range(0, len(views), length)]
