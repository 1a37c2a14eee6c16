"""Which copies of a host array's elements are current, and the transfers that keep them so.

A piece is device memory for one box of the array. A part says that a piece holds the current values
of some box, and is dirty if the host does not. An element is in at most one part of each piece, and
in at most one dirty part. All this is worked out as tasks are submitted, long before they run.

A task may then fail or be withdrawn. Its accesses are to the host array's bytes, which it spoils as
it would any array's, while transfers are blind to that and so still move what was there before.
Only a blank, which was not fetched because the task was to overwrite it, is spoiled on the device.
Its write-back is then skipped, and so that this takes nothing else with it, parts are never merged.

The residence's lock guards everything here.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from typing import NamedTuple

from .._arrays import Array
from .._engine import FENCE, Future
from .._memory import Allocation, View, paced
from .._runtime import Context
from .boxes import Box, BoxIndex, common, key_of, without


@dataclasses.dataclass(eq=False)
class Piece:
    backing: Backing
    box: Box
    #: Packed. It does not keep the allocation, so that queued tasks do not hold up an eviction.
    array: Array
    allocation: Allocation
    parts: dict[Part, None] = dataclasses.field(default_factory=dict)

    def view(self, box: Box) -> View:
        return self.array._view.index(key_of(box, self.box))


@dataclasses.dataclass(eq=False)
class Part:
    piece: Piece
    box: Box
    dirty: bool


class Transfer(NamedTuple):
    future: Future
    box: Box
    #: Whether it carries values that the host lacks.
    precious: bool


class Backing:
    """One mirrored array."""

    def __init__(self, context: Context, host: View, readonly: bool) -> None:
        self.context = context
        self.host = host
        self.readonly = readonly
        self.box: Box = tuple((0, length) for length in host.shape)
        self.pieces: BoxIndex[Piece] = BoxIndex()
        self.parts: BoxIndex[Part] = BoxIndex()
        #: The bytes of its pieces.
        self.resident = 0
        #: Those not yet seen to end, oldest first; and those that ended in an error of their own.
        self.transfers: deque[Transfer] = deque()
        self.failed: list[Transfer] = []

    def host_view(self, box: Box) -> View:
        return self.host.index(key_of(box, self.box))

    def fetch(self, piece: Piece, box: Box, overwritten: bool, priority: int) -> list[Box]:
        """Make a box of a piece current. Return its blanks, if it is about to be overwritten."""
        missing, sources = [box], []
        for part in self.parts.overlapping(box):
            if part.piece is piece:
                missing = list(without(missing, part.box))
            elif part.dirty or (part.piece.array._state is piece.array._state and not overwritten):
                sources.append(part)
        for part in sorted(sources, key=lambda part: not part.dirty):
            for found in (common(gap, part.box) for gap in missing):
                if found is not None:
                    self._move("gather", piece.view(found), part.piece.view(found), found, priority)
                    self._add(Part(piece, found, False))
            missing = list(without(missing, part.box))
        if overwritten:
            return missing
        for gap in missing:
            self._move("fetch", piece.view(gap), self.host_view(gap), gap, priority)
            self._add(Part(piece, gap, False))
        return []

    def note_write(self, piece: Piece, box: Box, blanks: list[Box]) -> list[Piece]:
        """Make a piece's copy of a box the only one. Return the pieces that may now be empty."""
        losers = []
        for part in self.parts.overlapping(box):
            inner = self._carve(part, box)
            if part.piece is piece:
                inner.dirty = True
            else:
                self._remove(inner)
                losers.append(part.piece)
        for blank in blanks:
            self._add(Part(piece, blank, True))
        return losers

    def write_back(self, part: Part, name: str, priority: int) -> None:
        if part.dirty:
            self._move(
                name, self.host_view(part.box), part.piece.view(part.box), part.box, priority
            )
            part.dirty = False

    def forget(self, part: Part, name: str, priority: int) -> None:
        self.write_back(part, name, priority)
        self._remove(part)

    def prune(self) -> None:
        """Let go of the oldest transfers, as far as they have ended."""
        while self.transfers and self.transfers[0].future._finished:
            transfer = self.transfers.popleft()
            if transfer.future._at_fault:
                self.failed.append(transfer)

    def acknowledge(self, failed: list[Transfer]) -> None:
        known = {one.future for one in failed}
        self.failed = [one for one in self.failed if one.future not in known]
        self.transfers = deque(one for one in self.transfers if one.future not in known)

    def _move(self, name: str, dst: View, src: View, box: Box, priority: int) -> None:
        context = self.context
        steps = context.runtime.copier.plan_copy([(dst, src)], name, max(dst.device, src.device))
        for step in steps:
            step.accesses = tuple(
                one if one.owner is None else one.with_mode(one.mode & FENCE)
                for one in step.accesses
            )
        future = context.engine.submit(name, paced(steps, priority), (), priority)
        self.prune()
        self.transfers.append(Transfer(future, box, src.owner is None))

    def _carve(self, part: Part, box: Box) -> Part:
        """Split a part at the edges of a box, and return what is inside."""
        inner = common(part.box, box)
        if inner is None or inner == part.box:
            return part
        self._remove(part)
        for rest in without([part.box], inner):
            self._add(Part(part.piece, rest, part.dirty))
        return self._add(Part(part.piece, inner, part.dirty))

    def _add(self, part: Part) -> Part:
        part.piece.parts[part] = None
        self.parts.add(part)
        return part

    def _remove(self, part: Part) -> None:
        del part.piece.parts[part]
        self.parts.remove(part)
