"""Finds the memory behind an address that has been let out, as a number or in an export."""

from __future__ import annotations

import weakref
from functools import partial
from typing import NamedTuple

from .._engine import Tracker


class Extent(NamedTuple):
    """All of one array's memory."""

    start: int
    stop: int
    tracker: Tracker
    #: Where the bytes lie, which may be `HOST`; and the device whose tasks use them, if one does.
    device: int
    home: int | None
    readonly: bool = False


_Bin = dict[int, tuple["weakref.ref[object]", Extent]]


class AddressBook:
    """It keeps nothing alive. Any thread may use it, and so may finalizers."""

    def __init__(self) -> None:
        # By the bit length of their size, then by address in units of that size. Unlike a sorted
        # list, this takes extents that overlap, and each change is one atomic step.
        self._bins: dict[tuple[int, int], _Bin] = {}
        self._levels: tuple[int, ...] = ()

    def add(self, keeper: object, extent: Extent) -> None:
        """Note an extent, once, for as long as what keeps it allocated lives."""
        level = (extent.stop - extent.start).bit_length()
        keys = {(level, extent.start >> level), (level, (extent.stop - 1) >> level)}
        if id(keeper) in self._bins.get(min(keys), ()):
            return
        entry = weakref.ref(keeper, partial(self._remove, keys, id(keeper))), extent
        for key in keys:
            # A finalizer may have just dropped the bin.
            while self._bins.get(key, {}).get(id(keeper)) is not entry:
                self._bins.setdefault(key, {})[id(keeper)] = entry
        while level not in self._levels:
            self._levels += (level,)

    def find(self, address: int) -> list[tuple[object, Extent]]:
        """Return each extent that holds an address, with its keeper."""
        found = []
        for level in self._levels:
            if entries := self._bins.get((level, address >> level)):
                for reference, extent in list(entries.values()):
                    if extent.start <= address < extent.stop and (keeper := reference()):
                        found.append((keeper, extent))
        return found

    def tracker_at(self, address: int) -> Tracker | None:
        """Return the tracker of the pool block or the global that holds an address."""
        trackers = (extent.tracker for _, extent in self.find(address))
        return next((tracker for tracker in trackers if tracker.start), None)

    def _remove(self, keys: set[tuple[int, int]], identity: int, _: object) -> None:
        for key in keys:
            entries = self._bins[key]
            del entries[identity]
            if not entries:
                del self._bins[key]
