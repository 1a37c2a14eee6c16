"""A mirrored array, its pieces on the devices, and what has become of its transfers."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from .._arrays import Array
from .._engine import Access, Future, RegionSet, Tracker
from .._errors import DeviceLostError
from .._memory import Allocation, View
from .._runtime import Runtime
from .boxes import Box, as_text, common, key_of, without

if TYPE_CHECKING:
    from .window import Window

#: Where the packed twins lie. Nothing is there.
ORIGIN: Final = 1 << 20
_RANGES_SHOWN: Final = 20


@dataclasses.dataclass(eq=False, slots=True)
class Part:
    box: Box
    #: Its bytes on the host.
    place: Access


class Parts:
    """Disjoint boxes of one array."""

    def __init__(self, backing: Backing) -> None:
        self._backing = backing
        self.all: RegionSet[Part] = RegionSet()

    def add(self, box: Box) -> None:
        self._backing.windows.clear()
        part = Part(box, self._backing.place(box))
        self.all.add(part, part.place)

    def within(self, box: Box) -> list[Box]:
        """Return what it has of a box."""
        return [inner for _, inner in self._meeting(box)]

    def move(self, box: Box, target: Parts) -> None:
        """An interrupt leaves some elements in both, and none in neither."""
        for part, inner in self._meeting(box):
            target.add(inner)
            for rest in without([part.box], inner):
                self.add(rest)
            self.all.discard(part)

    def _meeting(self, box: Box) -> list[tuple[Part, Box]]:
        found = self.all.overlapping(self._backing.place(box)) if self.all else ()
        return [(one, inner) for one in found if (inner := common(one.box, box)) is not None]


class Piece:
    """Device memory for one box of an array. Each of its elements is in one of three sets."""

    def __init__(self, backing: Backing, box: Box, array: Array, allocation: Allocation) -> None:
        self.backing, self.box, self.place = backing, box, backing.place(box)
        #: Packed. It does not keep the allocation, so that queued tasks do not hold up an eviction.
        self.array = array
        self.allocation: Allocation | None = allocation
        #: It lacks their values; it has them; and it has them and owes them to the host.
        self.missing, self.clean, self.dirty = Parts(backing), Parts(backing), Parts(backing)
        self.missing.add(box)

    def view(self, box: Box) -> View:
        return self.array._view.index(key_of(box, self.box))


class Transfer(NamedTuple):
    future: Future
    box: Box
    #: Whether it carries values that the host lacks.
    precious: bool


class Backing:
    """One mirrored array."""

    def __init__(self, runtime: Runtime, host: View, readonly: bool) -> None:
        self.runtime, self.host, self.readonly = runtime, host, readonly
        self.box: Box = tuple((0, length) for length in host.shape)
        #: The host may have any strides, so slices are taken of a packed twin.
        self.twin = View(ORIGIN, host.shape, None, host.dtype, host.device, Tracker())
        #: Whether an older mirror has some of the same memory.
        self.is_alias = False
        self.pieces: RegionSet[Piece] = RegionSet()
        #: The bytes of its pieces.
        self.resident = 0
        #: The slices that tasks have used since any of its pieces last changed.
        self.windows: dict[Any, Window] = {}
        #: Those not yet seen to end, oldest first; and those that ended in an error of their own.
        self.transfers: deque[Transfer] = deque()
        self.failed: list[Transfer] = []
        #: What was dirty when nothing could be submitted any more.
        self.stranded: list[Box] = []

    def host_view(self, box: Box) -> View:
        return self.host.index(key_of(box, self.box))

    def place(self, box: Box) -> Access:
        return self.host_view(box).access()

    def prune(self) -> None:
        """Let go of the oldest transfers, as far as they have ended."""
        while self.transfers and self.transfers[0].future._finished:
            if self.transfers[0].future._at_fault:
                self.failed.append(self.transfers[0])
            self.transfers.popleft()

    def lost(self, box: Box | None) -> tuple[list[Transfer], list[Box]]:
        """Return the failed transfers of a box, and the changes that will never reach the host."""
        self.prune()
        ended = [one for one in self.transfers if one.future._at_fault]
        failed = [one for one in (*self.failed, *ended) if _meets(one.box, box)]
        boxes = [one.box for one in failed if one.precious]
        if self.runtime.engine.fault is not None:
            dirty = [part.box for piece in self.pieces for part in piece.dirty.all]
            boxes += [one for one in (*dirty, *self.stranded) if _meets(one, box)]
        return failed, boxes

    def error(self, box: Box | None) -> BaseException | None:
        """Return why changes to a box will not reach the host. A failed transfer counts once."""
        engine = self.runtime.engine
        failed, boxes = self.lost(box)
        if engine.fault is not None:
            cause = engine.failures.see(engine.fault)
            if not isinstance(cause, DeviceLostError):
                return cause
            error = DeviceLostError(f"{cause}\n{losses(boxes)}")
            error.__cause__ = cause
            return error
        if not failed:
            return None
        known = {one.future for one in failed}
        self.failed = [one for one in self.failed if one.future not in known]
        self.transfers = deque(one for one in self.transfers if one.future not in known)
        refusal = engine.failures.error_of(failed[0].future)
        assert refusal is not None
        refusal.add_note(losses(boxes))
        return refusal


def losses(boxes: Sequence[Box]) -> str:
    ranges = [as_text(box) for box in sorted(set(boxes))]
    if not ranges:
        return "No change to the mirror was lost."
    more = f" and {len(ranges) - _RANGES_SHOWN:,} more" * (len(ranges) > _RANGES_SHOWN)
    return f"The mirror's changes to {', '.join(ranges[:_RANGES_SHOWN])}{more} were lost."


def _meets(one: Box, other: Box | None) -> bool:
    return other is not None and common(one, other) is not None
