"""Which bytes a failed or withdrawn task should have written, exactly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .index import Index
from .region import Region

#: The starts and the stops of disjoint byte ranges, in order.
_Runs = tuple[NDArray[np.int64], NDArray[np.int64]]


class Spoil:
    """The part of a region that has not been written again since `cause` spoiled it."""

    __slots__ = ("cause", "region", "remains")

    def __init__(self, region: Region, cause: Any) -> None:
        self.region = region
        self.cause = cause
        #: `None` while that is all of it.
        self.remains: _Runs | None = None

    def runs(self) -> _Runs:
        return self.remains or _runs(self.region)


class Spoils:
    """The spoiled bytes of one address space."""

    __slots__ = ("_index",)

    def __init__(self) -> None:
        self._index: Index[Spoil] = Index()

    def is_empty(self) -> bool:
        return self._index.is_empty()

    def add(self, region: Region, cause: Any) -> Spoil:
        self.clear(region)
        spoil = Spoil(region, cause)
        self._index.add(spoil, region)
        return spoil

    def discard(self, spoil: Spoil) -> None:
        self._index.discard(spoil, spoil.region)

    def within(self, region: Region, exempt: Sequence[Region] = ()) -> list[Spoil]:
        """Return the spoils that a reader of the region would meet, if it skipped `exempt`."""
        near = self._index.overlapping(region)
        if not near or not (exempt or any(spoil.remains for spoil in near)):
            return near
        read = reduce(_subtract, map(_runs, exempt), _runs(region))
        return [spoil for spoil in near if _meet(spoil.runs(), read)]

    def clear(self, region: Region) -> None:
        for spoil in self._index.overlapping(region):
            if not region.covers(spoil.region):
                spoil.remains = _subtract(spoil.runs(), _runs(region))
                if len(spoil.remains[0]):
                    continue
            self.discard(spoil)


def _runs(region: Region) -> _Runs:
    starts = np.array([region.start], np.int64)
    for stride, count in region.axes:
        starts = np.add.outer(starts, np.arange(count, dtype=np.int64) * stride).ravel()
    starts.sort()
    # Interleaved axes can make runs overlap; cutting each at the next keeps them disjoint.
    stops = np.minimum(starts + region.run, np.append(starts[1:], region.stop))
    return starts, stops


def _inside(points: NDArray[np.int64], runs: _Runs) -> NDArray[np.bool_]:
    begun = np.searchsorted(runs[0], points, "right")
    return np.greater(begun, np.searchsorted(runs[1], points, "right"))


def _meet(first: _Runs, second: _Runs) -> bool:
    return bool(_inside(first[0], second).any() or _inside(second[0], first).any())


def _subtract(runs: _Runs, removed: _Runs) -> _Runs:
    edges = np.unique(np.concatenate(runs + removed))
    kept = _inside(edges[:-1], runs) & ~_inside(edges[:-1], removed)
    return edges[:-1][kept], edges[1:][kept]
