"""A slice of a mirrored array, and where it lies in any copy of a box that holds it."""

from __future__ import annotations

import math

from .._arrays import Array
from .._engine import Access
from .._memory import View
from .._runtime import DeviceState
from .backing import ORIGIN, Backing, Piece
from .boxes import Box, shape_of


class Window:
    """One that is not empty. The stage's lock guards what it says of its piece."""

    #: Once it has a `state`: where it lies there, its array, and that array's bytes.
    piece: Piece
    array: Array
    cache: Access

    def __init__(self, backing: Backing, twin: View) -> None:
        self.backing, self.twin = backing, twin
        self.key = twin.address, twin.shape, twin.strides
        low, high = twin.bounds
        ends = zip(self._position(low), self._position(high - 1), strict=True)
        #: The smallest box that holds it, and one that also holds the slices that it must alias.
        self.box = self.wanted = tuple((start, end + 1) for start, end in ends)
        self.is_dense = math.prod(shape_of(self.box)) == math.prod(twin.shape)
        self.host = self.seen_in(backing.host, backing.box).access()
        #: The host's memory for all of its box, which is what gets moved.
        self.extent = self.host if self.is_dense else backing.place(self.box)
        self.state: DeviceState | None = None
        #: Whether its piece has the only copy of its box, so that a write changes no part.
        self.is_owned = False

    def lodge(self, piece: Piece) -> None:
        self.piece, self.state, self.is_owned = piece, piece.array._state, False
        self.array = piece.array._with(self.seen_in(piece.array._view, piece.box))
        self.cache = self.array._view.access()

    def seen_in(self, whole: View, box: Box) -> View:
        """Return its elements in a view of some box."""
        twin = self.twin
        if twin.shape == whole.shape and min(twin.strides, default=1) > 0:
            return whole

        def moved(address: int) -> int:
            places = zip(self._position(address), box, whole.strides, strict=True)
            return whole.address + sum((at - start) * step for at, (start, _), step in places)

        origin = moved(twin.address)
        strides = tuple(
            moved(twin.address + stride) - origin if length > 1 else twin.dtype.itemsize
            for length, stride in zip(twin.shape, twin.strides, strict=True)
        )
        return whole.at(origin, twin.shape, strides)

    def _position(self, address: int) -> list[int]:
        rest, position = (address - ORIGIN) // self.twin.dtype.itemsize, []
        for length in reversed(self.backing.host.shape):
            rest, place = divmod(rest, length)
            position.append(place)
        return position[::-1]
