"""Finds mirrors' boxes room on the devices, for one task at a time."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Final, NamedTuple

from .._arrays import Array
from .._engine import ABORTED, MENDS, OBSERVE, OVERWRITE, READ, WRITES, Access, Priority
from .._errors import Error, OutOfMemoryError
from .._memory import View
from .._runtime import Context, DeviceState
from .boxes import Box, BoxIndex, common, hull, shape_of
from .coherence import Backing, Piece
from .forecast import Forecast
from .window import Window

#: With no `memory_limit`, the first segment for pieces. Each later one doubles what they have.
_FIRST_SEGMENT: Final = 64 << 20
_EVERYWHERE: Final = ((0, 1 << 62),)


@dataclasses.dataclass(eq=False)
class Stay:
    """One of a task's mirror arguments."""

    window: Window
    #: What its piece must hold: its own box, and those of the arguments that it has to alias.
    box: Box
    piece: Piece = dataclasses.field(init=False)
    array: Array = dataclasses.field(init=False)
    mode: int = 0
    blanks: list[Box] = dataclasses.field(default_factory=list)


class _Span(NamedTuple):
    """A mirrored array, by its addresses."""

    box: Box
    backing: Backing


class Residence:
    """A scheduler's mirrors. Any thread may use it, but no finalizer; `lock` guards all of them."""

    def __init__(self, context: Context) -> None:
        self.lock = threading.RLock()
        self._context = context
        self._backings: BoxIndex[_Span] = BoxIndex()
        #: Those that no mirror is left of, until their last transfers have ended.
        self._leaving: deque[Backing] = deque()
        self._forecasts = [Forecast() for _ in context.states]
        #: Those of the task that is being submitted, and its pieces so far.
        self._stays: Sequence[Stay] = ()
        self._held: dict[Piece, None] = {}
        self._priority: int = Priority.NORMAL
        for state in context.states:
            # The pools outlive a scheduler that nobody closes, and must not keep it from closing.
            state.allocator.evict = partial(_evict_for_pool, weakref.ref(self), state.number)

    def add(self, backing: Backing, handle: object) -> None:
        """Cache an array for as long as a handle lives."""
        if not backing.host.nbytes:
            return
        with self.lock:
            self._backings.add(_span_of(backing))
        retire = partial(_retire, weakref.ref(self), weakref.ref(backing))
        weakref.finalize(handle, self._context.runtime.janitor.put, retire).atexit = False

    # One task

    @contextlib.contextmanager
    def hosting(self, stays: Sequence[Stay], priority: int) -> Iterator[None]:
        with self.lock, self._uninterrupted():
            self._context.require_open()
            self._stays, self._priority = stays, priority
            try:
                for one, other in itertools.combinations(stays, 2):
                    if one.window.backing is not other.window.backing:
                        _refuse_overlap(one.window, other.window.extent)
                yield
            finally:
                held, self._stays, self._held = self._held, (), {}
                self._priority = Priority.NORMAL
                self._drop_empty(list(held))

    def lodge(self, state: DeviceState, name: str) -> None:
        """Give each stay an array on a device, with nothing fetched yet."""
        needed = {(stay.window.backing, stay.box) for stay in self._stays}
        nbytes = sum(_size_of(*one) for one in needed)
        if nbytes > state.allocator.capacity:
            raise OutOfMemoryError(
                f"{name}: its mirrors' slices take {nbytes} bytes, and {state.device} has room for "
                f"{state.allocator.capacity}; pass smaller slices"
            )
        try:
            self._lodge(state)
        except OutOfMemoryError:
            # Its own pieces may be what splits the room.
            self._held = {}
            while self.evict(state.number):
                pass
            self._lodge(state)

    def unite(self) -> bool:
        """Have stays that overlap share a piece if one is written. Return whether any did not."""
        apart = False
        for one, other in itertools.permutations(self._stays, 2):
            same = one.window.backing is other.window.backing
            if not same or one.piece is other.piece or not one.mode & WRITES:
                continue
            if common(one.window.box, other.window.box) is not None:
                one.box = other.box = hull(one.box, other.box)
                apart = True
        return apart

    def fetch(self) -> list[Access]:
        """Submit the transfers that the task needs, and return the accesses that it gains."""
        gained: list[Access] = []
        for stay in self._stays:
            window = stay.window
            self._settle(window.extent, stay.mode, window.backing)
            if stay.mode == OVERWRITE and not window.is_dense:
                # No part could be split at its edges, so none may be a blank.
                for part in window.backing.parts.overlapping(window.box):
                    window.backing.forget(part, "evict", self._priority)
        for stay in sorted(self._stays, key=_fills_box):
            window, piece = stay.window, stay.piece
            stay.blanks = window.backing.fetch(piece, window.box, _fills_box(stay), self._priority)
            gained += window.host.accesses(stay.mode)
            gained += [one for box in stay.blanks for one in piece.view(box).accesses(OVERWRITE)]
        return gained

    def soften(self, access: Access) -> Access:
        """Keep a failure of the task from spoiling a piece, whose values may be the only ones."""
        trackers = (piece.array._view.accesses(OBSERVE)[0].tracker for piece in self._held)
        if access.mode & WRITES and access.tracker in trackers:
            return access.with_mode(access.mode & ~WRITES | MENDS)
        return access

    def commit(self) -> None:
        """Note what the task, which has been submitted, will write."""
        for stay in self._stays:
            if stay.mode & WRITES:
                backing, box = stay.window.backing, stay.window.box
                # An overlapping stay may have filled some of its blanks.
                blanks = backing.fetch(stay.piece, box, True, self._priority) if stay.blanks else []
                self._drop_empty(backing.note_write(stay.piece, box, blanks))

    # Others

    def touch(self, host: View, mode: int) -> None:
        """Prepare for a task that names host memory itself, which may be mirrored."""
        with self.lock, self._uninterrupted():
            for stay in self._stays:
                _refuse_overlap(stay.window, host)
            self._settle(host, mode, None)

    def evict(self, device: int) -> bool:
        """Give up one piece, if the task that is being submitted can spare any."""
        with self.lock, self._uninterrupted():
            victim = self._forecasts[device].victim(self._held)
            if victim is not None:
                self._drop(victim, "evict")
            return victim is not None

    def flush(self, backing: Backing, box: Box, host: View, priority: int) -> None:
        """Start writing back a box of an array, whichever mirror of it has the changes."""
        with self.lock, self._uninterrupted():
            self._settle(host, READ, backing)
            for part in backing.parts.overlapping(box):
                backing.write_back(part, "flush", priority)

    def retire(self, backing: Backing) -> None:
        """Write back an array that no mirror is left of, and give up its pieces."""
        with self.lock, contextlib.suppress(Error):  # Closing raises the fault.
            if self._context.closed:
                return
            self._vacate(backing)
            self._leaving.append(backing)
            while self._leaving:
                self._leaving[0].prune()
                if self._leaving[0].transfers:
                    break
                if not (ended := self._leaving.popleft()).failed:
                    self._backings.remove(_span_of(ended))

    def close(self) -> list[Backing]:
        """Start the last write-backs, and return the arrays that may have something to report."""
        with self.lock:
            self._context.closed = True
            backings = [span.backing for span in self._backings.overlapping(_EVERYWHERE)]
            for backing in backings:
                with contextlib.suppress(Error):
                    self._vacate(backing)
            self._backings, self._leaving = BoxIndex(), deque()
            self._forecasts = [Forecast() for _ in self._forecasts]
            return backings

    def _vacate(self, backing: Backing) -> None:
        with self._uninterrupted():
            for piece in backing.pieces.overlapping(backing.box):
                self._drop(piece, "flush")

    def _lodge(self, state: DeviceState) -> None:
        self._held = {}
        found = {stay: self._resident(stay, state) for stay in self._stays}
        self._held = dict.fromkeys(filter(None, found.values()))
        # The largest first: it may hold the others, and is the hardest to find room for.
        for stay in sorted(self._stays, key=lambda stay: -math.prod(shape_of(stay.box))):
            piece = found[stay] or self._resident(stay, state) or self._create(stay, state)
            self._held[piece] = None
            self._forecasts[state.number].use(piece)
            stay.piece, stay.array = piece, piece.array._with(stay.window.seen_in(piece))

    def _resident(self, stay: Stay, state: DeviceState) -> Piece | None:
        """Return the largest piece in which a stay's box lies as it would in one of its own."""
        fitting = [
            piece
            for piece in stay.window.backing.pieces.overlapping(stay.box)
            if piece.array._state is state
            and common(piece.box, stay.box) == stay.box
            and (piece.box == stay.box or _is_packed(piece.view(stay.box)))
        ]
        return max(fitting, key=lambda piece: piece.array.nbytes, default=None)

    def _create(self, stay: Stay, state: DeviceState) -> Piece:
        backing, pool = stay.window.backing, state.allocator
        nbytes = _size_of(backing, stay.box)
        # Pieces of mixed sizes can take each other's room only within a segment.
        wanted = backing.host.nbytes - backing.resident
        if pool.limit is None:
            wanted = min(wanted, max(backing.resident, _FIRST_SEGMENT))
        while (block := pool.allocate_spare(nbytes, wanted)) is None:
            if not self.evict(state.number):
                block = pool.allocate(nbytes)
                break
        dtype = backing.host.dtype
        view = View(block.address, shape_of(stay.box), None, dtype, state.number, block.tracker)
        array = Array(state, view, None, backing.readonly)
        array._export = pool.pin_segment(block)
        piece = Piece(backing, stay.box, array, block)
        backing.pieces.add(piece)
        backing.resident += nbytes
        return piece

    def _settle(self, host: View, mode: int, own: Backing | None) -> None:
        """Bring host memory up to date with other mirrors of it, which a write then outdates."""
        for _, backing in self._backings.overlapping((host.bounds,)) if host.nbytes else ():
            if backing is own or not backing.host.overlaps(host):
                continue
            for part in backing.parts.overlapping(backing.box):
                if (part.dirty or mode & WRITES) and backing.host_view(part.box).overlaps(host):
                    if mode & WRITES:
                        backing.forget(part, "flush", self._priority)
                        self._drop_empty([part.piece])
                    else:
                        backing.write_back(part, "flush", self._priority)

    def _drop_empty(self, pieces: list[Piece]) -> None:
        for piece in dict.fromkeys(pieces):
            if not piece.parts and piece not in self._held:
                self._drop(piece, "evict")

    def _drop(self, piece: Piece, name: str) -> None:
        backing = piece.backing
        for part in list(piece.parts):
            backing.forget(part, name, self._priority)
        backing.pieces.remove(piece)
        backing.resident -= piece.array.nbytes
        self._forecasts[piece.array._state.number].remove(piece)
        del piece.allocation

    @contextlib.contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """Books that are half kept could lose data, so an interrupt ends the scheduler."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                self._context.engine.abandon(ABORTED)
            raise


def _is_packed(view: View) -> bool:
    """With the alignment of any vector type, so that no call depends on what is resident."""
    return view.contiguous and not view.address % 16


def _span_of(backing: Backing) -> _Span:
    return _Span((backing.host.bounds,), backing)


def _fills_box(stay: Stay) -> bool:
    return stay.mode == OVERWRITE and stay.window.is_dense


def _size_of(backing: Backing, box: Box) -> int:
    return math.prod(shape_of(box)) * backing.host.dtype.itemsize


def _refuse_overlap(window: Window, host: View) -> None:
    if window.extent.overlaps(host):
        raise ValueError(
            "a task cannot take a mirror and, for the same elements, its host array or another "
            "mirror of that; pass the one mirror for both"
        )


def _evict_for_pool(reference: weakref.ref[Residence], device: int) -> bool:
    residence = reference()
    return residence is not None and residence.evict(device)


def _retire(reference: weakref.ref[Residence], of: weakref.ref[Backing]) -> None:
    residence, backing = reference(), of()
    if residence is not None and backing is not None:
        residence.retire(backing)
