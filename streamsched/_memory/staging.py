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

#: Copies without a slot wait for their dependencies and then move in chunks.
CHUNK: Final = 8 << 20

_SLOT_BYTES: Final = 16 << 20
_MOVERS: Final = 4
#: The chunks of one mover. With fewer, the bus would idle whenever that is woken late.
_RING: Final = 4


class Staging:
    """One allocation, made at the start because pinning memory waits for the device.

    Slots may be held by stalled tasks for any time, so chunks have their own part. Any thread may
    use it.
    """

    def __init__(self, pinned: CachingAllocator) -> None:
        #: Host jobs under this limiter may call `chunks`.
        self.movers = pinned.engine.threads.add_limiter(_MOVERS)
        self._allocation = pinned.allocate(_SLOT_BYTES + _MOVERS * _RING * CHUNK)
        self._tracker = Tracker()
        start = self._allocation.address
        self.slots = Slots(start, _SLOT_BYTES)
        self._rings = [start + _SLOT_BYTES + mover * _RING * CHUNK for mover in range(_MOVERS)]

    def close(self) -> None:
        self.slots.close(Export(self._allocation))

    def slot(self, like: View) -> View | None:
        """Return a packed twin of a view, which owns its slot, if there is room."""
        slot = self.slots.take(like.nbytes)
        return slot and View(slot.address, like.shape, None, like.dtype, HOST, self._tracker, slot)

    @contextmanager
    def chunks(self) -> Iterator[list[View]]:
        start = self._rings.pop()
        try:
            byte = np.dtype(np.uint8)
            places = range(start, start + _RING * CHUNK, CHUNK)
            yield [View(at, (CHUNK,), None, byte, HOST, self._tracker) for at in places]
        finally:
            self._rings.append(start)
