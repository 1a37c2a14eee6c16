"""A slice of a mirrored array: where it lies in a copy of a box, and beside a task's others."""

from __future__ import annotations

import math
from collections.abc import Collection

from .._arrays import Array
from .._engine import OVERWRITE, WRITES, Access, RegionSet
from .._memory import View
from .._runtime import DeviceState
from .backing import ORIGIN, Backing, Piece
from .boxes import Box, common, hull, shape_of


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
        self.backing.windows.pop(self.key, None)  # Nothing has been fetched there yet.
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


def is_settled(windows: list[Window], modes: list[int]) -> bool:
    """Whether a task on known windows would change no part."""
    for place, window in enumerate(windows):
        mode = modes[place]
        if window.backing.is_alias and len(windows) > 1:
            return False
        if mode & WRITES and not (window.is_owned and (window.is_dense or mode != OVERWRITE)):
            return False
    return True


def unite(windows: list[Window], modes: list[int]) -> bool:
    """Have windows that overlap share a piece if one is written. Return whether any did not."""
    index, apart = _indexed(windows), False
    for one, mode in zip(windows, modes, strict=True):
        for other in index.overlapping(one.extent) if mode & WRITES else ():
            is_split = other.backing is one.backing and other.piece is not one.piece
            if is_split and common(one.box, other.box) is not None:
                one.backing.windows.clear()
                one.wanted = other.wanted = hull(one.wanted, other.wanted)
                apart = True
    return apart


def refuse_overlaps(windows: Collection[Window], named: list[Access]) -> None:
    aliases = [one for one in windows if one.backing.is_alias]
    index = _indexed(windows if named or aliases else ())
    if any(map(index.has, named)) or any(
        other.backing is not one.backing
        for one in aliases
        for other in index.overlapping(one.extent)
    ):
        raise ValueError(
            "a task cannot take a mirror and, for the same elements, its host array or another "
            "mirror of that; pass the one mirror for both"
        )


def _indexed(windows: Collection[Window]) -> RegionSet[Window]:
    index: RegionSet[Window] = RegionSet()
    for window in windows:
        index.add(window, window.extent)
    return index
