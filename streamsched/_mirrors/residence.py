"""Finds mirrors' boxes room on the devices. The stage's lock guards it."""

from __future__ import annotations

import math
import traceback
import weakref
from collections.abc import Collection
from typing import Any, Final

from .._arrays import GUARD, Array
from .._errors import OutOfMemoryError
from .._memory import Export, View
from .._runtime import DeviceState, Runtime
from .backing import Backing, Piece
from .boxes import Box, common, shape_of
from .coherence import Coherence
from .forecast import Forecast
from .window import Window

#: With no `memory_limit`, the first segment for pieces. Each later one doubles what they have.
_FIRST_SEGMENT: Final = 64 << 20


class Residence:
    def __init__(self, runtime: Runtime) -> None:
        self.coherence = Coherence(runtime)
        self.forecasts = [Forecast() for _ in runtime.states]
        #: Those of the task that is being submitted, which nothing may evict.
        self.held: dict[Piece | None, None] = {}
        #: Each has `pieces` that nothing may evict either, for as long as it is here.
        self.leases: weakref.WeakSet[Any] = weakref.WeakSet()
        self._padding = GUARD if runtime.check else 0

    def lodge(self, windows: Collection[Window], state: DeviceState) -> None:
        """Give each window an array on a device, with nothing fetched yet."""
        try:
            try:
                self._lodge(windows, state)
            except OutOfMemoryError:
                # Its own pieces may be what splits the room.
                self.held = {}
                while self.evict(state.number):
                    pass
                self._lodge(windows, state)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # They may hold a block.
            raise

    def evict(self, device: int) -> bool:
        """Give up one piece, if any can be spared."""
        leased = [piece for lease in self.leases for piece in lease.pieces]
        victim = self.forecasts[device].victim({*self.held, *leased})
        if victim is not None:
            self.drop(victim, "evict")
        return victim is not None

    def drop(self, piece: Piece, name: str) -> None:
        self.coherence.remove(piece, name)
        self.forecasts[piece.array._state.number].remove(piece)

    def drop_empty(self) -> None:
        losers = self.coherence.losers
        for piece in [one for one in losers if one not in self.held]:
            del losers[piece]
            if piece.allocation is not None and not piece.clean.all and not piece.dirty.all:
                self.drop(piece, "evict")

    def _lodge(self, windows: Collection[Window], state: DeviceState) -> None:
        found = {window: _resident(window, state) for window in windows}
        self.held = dict.fromkeys(found.values())
        # The largest first: it may hold the others, and is the hardest to find room for.
        for window in sorted(windows, key=lambda one: -math.prod(shape_of(one.wanted))):
            piece = found[window] or _resident(window, state) or self._create(window, state)
            self.held[piece] = None
            self.forecasts[state.number].use(piece)
            window.lodge(piece)

    def _create(self, window: Window, state: DeviceState) -> Piece:
        backing, pool, box = window.backing, state.allocator, _grown(window, state)
        # Pieces of mixed sizes can take each other's room only within a segment.
        wanted = backing.host.nbytes - backing.resident
        if pool.limit is None:
            wanted = min(wanted, max(backing.resident, _FIRST_SEGMENT))
        while (block := pool.allocate_spare(_size_of(backing, box), self._padding, wanted)) is None:
            if box != window.wanted:
                box = window.wanted
            elif not self.evict(state.number):
                block = pool.allocate(_size_of(backing, box), self._padding, evicts=False)
                break
        dtype = backing.host.dtype
        view = View(block.address, shape_of(box), None, dtype, state.number, block.tracker)
        array = Array(state, view, None, backing.readonly)
        array._export = Export(block, holds_block=False)
        piece = Piece(backing, box, array, block)
        self.coherence.add(piece)
        self.coherence.losers[piece] = None  # It stays empty if its task is refused.
        return piece


def require_room(windows: Collection[Window], state: DeviceState, name: str) -> None:
    nbytes = sum(_size_of(*one) for one in {(window.backing, window.wanted) for window in windows})
    if nbytes > state.allocator.capacity:
        raise OutOfMemoryError(
            f"{name}: its mirrors' slices take {nbytes} bytes, and {state.device} has room for "
            f"{state.allocator.capacity}; pass smaller slices"
        )


def is_packed_in(piece: Piece, box: Box) -> bool:
    """With the alignment of any vector type, so that no call depends on what is resident."""
    view = piece.view(box)
    return view.contiguous and not view.address % 16


def _at_corner(backing: Backing, corner: list[int], state: DeviceState) -> list[Piece]:
    place = backing.place(tuple((at, at + 1) for at in corner))
    return [piece for piece in backing.pieces.overlapping(place) if piece.array._state is state]


def _resident(window: Window, state: DeviceState) -> Piece | None:
    """Return the largest piece in which a window's box lies as it would in one of its own."""
    box = window.wanted
    fitting = [
        piece
        for piece in _at_corner(window.backing, [start for start, _ in box], state)
        if piece.box == box or (common(piece.box, box) == box and is_packed_in(piece, box))
    ]
    return max(fitting, key=lambda piece: piece.array.nbytes, default=None)


def _grown(window: Window, state: DeviceState) -> Box:
    """Return the box for a new piece, with room to spare if it has just outgrown another.

    A slice that gains a row for each task, as a key-value cache does, then seldom has to move.
    """
    backing, box = window.backing, window.wanted
    if not box:
        return box
    (start, stop), *rest = box
    length, first = stop - start, [at for at, _ in rest]
    for row in start, stop - 1:
        for piece in _at_corner(backing, [row, *first], state):
            (low, high), *other = piece.box
            if other == rest and start <= low and high <= stop and length < 2 * (high - low):
                if low == start:
                    return (start, min(stop + length, backing.box[0][1])), *rest
                if not _size_of(backing, ((0, 1), *rest)) % 16:
                    return (max(start - length, 0), stop), *rest
    return box


def _size_of(backing: Backing, box: Box) -> int:
    return math.prod(shape_of(box)) * backing.host.dtype.itemsize
