"""Finds the memory behind an address that has been let out, as a number or in an export."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from .._engine import RegionSet, Tracker


class Extent(NamedTuple):
    """All of one array's memory."""

    start: int
    stop: int
    tracker: Tracker
    #: Where the bytes lie, which may be `HOST`; and the device whose tasks use them, if one does.
    device: int
    home: int | None
    readonly: bool = False


class _Entry(weakref.ref[object]):
    """To what keeps an extent allocated."""

    __slots__ = ("extent",)
    extent: Extent


class AddressBook:
    """It keeps nothing alive. Any thread may use it, and so may finalizers."""

    def __init__(self, space: Tracker) -> None:
        self._space = space
        #: Pool blocks and globals, which have trackers of their own and never overlap.
        self.own: RegionSet[_Entry] = RegionSet()
        self._others: RegionSet[_Entry] = RegionSet()

    def add(self, keeper: object, extent: Extent) -> None:
        """Note an extent for as long as what keeps it allocated lives."""
        for one in weakref.getweakrefs(keeper):
            if type(one) is _Entry and one.extent[:2] == extent[:2]:
                return
        if extent.start < extent.stop:
            known = self.own if extent.tracker.start else self._others
            entry = _Entry(keeper, known.discard)
            entry.extent = extent
            known.add(entry, self._space.part(extent.start, extent.stop - extent.start))

    def find(self, address: int, own_only: bool = False) -> list[tuple[object, Extent]]:
        """Return each extent that holds an address, with its keeper."""
        if not 0 < address < self._space.stop:
            return []
        place = self._space.part(address, 1)
        entries = self.own.overlapping(place) + (
            [] if own_only else self._others.overlapping(place)
        )
        return [(keeper, one.extent) for one in entries if (keeper := one()) is not None]
