"""A slice of a mirrored array, and where it lies in any copy of a box that holds it."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Final

from .._engine import Tracker
from .._memory import View
from .boxes import Box, shape_of
from .coherence import Backing, Piece

#: Where the packed twins lie. Nothing is there.
_ORIGIN: Final = 1 << 20


class Window:
    """Immutable. The host may have any strides, so it is also kept as a slice of a packed twin."""

    def __init__(self, backing: Backing, host: View, twin: View | None = None) -> None:
        self.backing = backing
        self.host = host
        self.twin = twin or View(_ORIGIN, host.shape, None, host.dtype, host.device, Tracker())

    def index(self, key: Any) -> Window:
        return Window(self.backing, self.host.index(key), self.twin.index(key))

    @cached_property
    def box(self) -> Box:
        """The smallest that holds it, if it is not empty."""
        low, high = self.twin.bounds
        first, last = self._position(low), self._position(high - 1)
        return tuple((start, end + 1) for start, end in zip(first, last, strict=True))

    @cached_property
    def is_dense(self) -> bool:
        return math.prod(shape_of(self.box)) == math.prod(self.twin.shape)

    def seen_in(self, piece: Piece) -> View:
        packed, twin = piece.array._view, self.twin
        if twin.shape == packed.shape and min(twin.strides, default=1) > 0:
            return packed

        def moved(address: int) -> int:
            places = zip(self._position(address), piece.box, packed.strides, strict=True)
            return packed.address + sum((at - start) * step for at, (start, _), step in places)

        origin = moved(twin.address)
        strides = tuple(
            moved(twin.address + stride) - origin if length > 1 else twin.dtype.itemsize
            for length, stride in zip(twin.shape, twin.strides, strict=True)
        )
        return packed.at(origin, twin.shape, strides)

    def _position(self, address: int) -> list[int]:
        rest, position = (address - _ORIGIN) // self.twin.dtype.itemsize, []
        for length in reversed(self.backing.host.shape):
            rest, place = divmod(rest, length)
            position.append(place)
        return position[::-1]
