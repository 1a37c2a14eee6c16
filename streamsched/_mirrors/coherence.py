"""Which copies of a host array's elements are current, and the transfers that keep them so.

An element is dirty in at most one piece. All this is worked out as tasks are submitted, long before
they run. Each step visits only the parts that it changes, so a task costs what it moves.

A task may then fail or be withdrawn. Its accesses are to the host array's bytes, which it spoils as
it would any array's, while transfers are blind to that and so still move what was there before.
Only a blank, which was not fetched because the task was to overwrite it, is spoiled on the device.
Its write-back is then skipped, and so that this takes nothing else with it, parts are never merged.

An interrupt may strike anywhere here. The steps are ordered so that one thing still holds: to write
back all that is dirty brings the host up to date. The stage's lock guards everything.
"""

from __future__ import annotations

from .._engine import FENCE, Access, Priority, RegionSet
from .._memory import View, paced
from .._runtime import Runtime
from .backing import Backing, Parts, Piece, Transfer
from .boxes import Box
from .digests import Digests


class Coherence:
    """The pieces of all of a scheduler's mirrors, by their bytes on the host."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.pieces: RegionSet[Piece] = RegionSet()
        #: At least those that have a dirty part.
        self._dirty: RegionSet[Piece] = RegionSet()
        #: Those that have lost some of their values, and so may be empty.
        self.losers: dict[Piece, None] = {}
        self.digests = Digests(runtime)
        #: That of the task which the transfers are for.
        self.priority: int = Priority.NORMAL

    def add(self, piece: Piece) -> None:
        self.pieces.add(piece, piece.place)
        piece.backing.pieces.add(piece, piece.place)
        piece.backing.resident += piece.array.nbytes

    def remove(self, piece: Piece, name: str) -> None:
        for part in piece.dirty.all:
            self.write_back(piece, part.box, name)
        piece.backing.windows.clear()
        piece.backing.resident -= piece.array.nbytes
        piece.allocation = None
        self.digests.forget(piece.place)
        for index in (self._dirty, piece.backing.pieces, self.pieces):
            index.discard(piece)

    def fetch(self, piece: Piece, box: Box, overwritten: bool) -> list[Piece]:
        """Make a box of a piece current, but for its blanks. Return the pieces that it drew on."""
        backing, state, sources = piece.backing, piece.array._state, []
        for gap in piece.missing.within(box):
            others = [
                one for one in backing.pieces.overlapping(backing.place(gap)) if one is not piece
            ]
            sources += [one for one in others if self._gather(piece, gap, one, one.dirty)]
            if not overwritten:
                near = [one for one in others if one.array._state is state]
                sources += [one for one in near if self._gather(piece, gap, one, one.clean)]
                for rest in piece.missing.within(gap):
                    self._move("fetch", backing, rest, piece.view(rest), backing.host_view(rest))
                    piece.missing.move(rest, piece.clean)
        return sources

    def own(self, piece: Piece, box: Box) -> None:
        """Make a piece's copy of a box the only one, for a task that is about to write it."""
        self.mark_dirty(piece, piece.clean, box)
        for other in piece.backing.pieces.overlapping(piece.backing.place(box)):
            if other is not piece:
                self._invalidate(other, box)

    def absorb(self, piece: Piece, other: Piece) -> None:
        """Have a piece that has all of another's values take over its debts to the host."""
        for part in other.dirty.all:
            self.mark_dirty(piece, piece.clean, part.box)
        self._invalidate(other, other.box)

    def mark_dirty(self, piece: Piece, parts: Parts, box: Box) -> None:
        self._dirty.add(piece, piece.place)
        parts.move(box, piece.dirty)

    def settle(self, host: Access, writes: bool, own: Backing | None = None) -> None:
        """Bring host memory up to date with other mirrors of it, which a write then outdates."""
        for piece in self._dirty.overlapping(host):
            if piece.backing is not own:
                for part in piece.dirty.all.overlapping(host):
                    self.write_back(piece, part.box, "flush")
                if not piece.dirty.all:
                    self._dirty.discard(piece)
        for piece in self.pieces.overlapping(host) if writes else ():
            if piece.backing is not own:
                for part in piece.clean.all.overlapping(host):
                    self._invalidate(piece, part.box)

    def write_back(self, piece: Piece, box: Box, name: str) -> None:
        backing = piece.backing
        self._move(name, backing, box, backing.host_view(box), piece.view(box))
        piece.dirty.move(box, piece.clean)

    def _invalidate(self, piece: Piece, box: Box) -> None:
        piece.dirty.move(box, piece.missing)
        piece.clean.move(box, piece.missing)
        self.losers[piece] = None

    def _gather(self, piece: Piece, gap: Box, source: Piece, parts: Parts) -> bool:
        found = [box for held in parts.within(gap) for box in piece.missing.within(held)]
        for box in found:
            self._move("gather", piece.backing, box, piece.view(box), source.view(box))
            piece.missing.move(box, piece.clean)
        return bool(found)

    def _move(self, name: str, backing: Backing, box: Box, dst: View, src: View) -> None:
        runtime, priority = self._runtime, self.priority
        steps = runtime.copier.plan_copy([(dst, src)], name, max(dst.device, src.device))
        for step in steps:
            step.accesses = tuple(
                one if one.owner is None else one.with_mode(one.mode & FENCE)
                for one in step.accesses
            )
        if dst.owner is not None:
            steps = self.digests.around(dst.access(), steps)
        future = runtime.engine.submit(name, paced(steps, priority), (), priority)
        backing.prune()
        backing.transfers.append(Transfer(future, box, src.owner is None))
