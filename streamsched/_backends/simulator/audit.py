"""Judges whether conflicting commands are ordered.

It goes only by the records and waits that it is told of and by the events that the host has seen
complete, so a missing edge is caught whichever order the commands happen to run in.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._errors import HazardError


class Access(NamedTuple):
    """`height` rows of `width` bytes."""

    start: int
    width: int
    height: int
    pitch: int
    writes: bool

    @property
    def stop(self) -> int:
        return self.start + (self.height - 1) * self.pitch + self.width

    def overlaps(self, other: Access) -> bool:
        if self.height > other.height:
            return other.overlaps(self)
        rows = (self.start + row * self.pitch for row in range(self.height))
        return any(other._meets(start, start + self.width) for start in rows)

    def _meets(self, start: int, stop: int) -> bool:
        # The first row that ends after `start`.
        row = max(0, (start - self.start - self.width) // self.pitch + 1)
        return row < self.height and self.start + row * self.pitch < stop

    def __str__(self) -> str:
        rows = f"{self.height} rows of " * (self.height > 1)
        return f"{'writes' if self.writes else 'reads'} {rows}{self.width} bytes at {self.start:#x}"


def span(start: int, nbytes: int, writes: bool) -> Access:
    return Access(start, nbytes, 1, nbytes, writes)


class History:
    """One stream, as the audit sees it. Its commands are numbered from 1."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.issued = 0
        #: The host knows that this many are complete.
        self.observed = 0
        #: How many of each other stream's commands its next one follows.
        self.follows: Clock = {}
        #: Its accesses that are still on file, oldest first.
        self.filed: deque[tuple[int, Access]] = deque()


Clock = dict[History, int]
_Bin = dict[tuple[History, Access], tuple[int, str]]


class Audit:
    """The accesses that the host does not know to be over. The machine's lock guards it."""

    def __init__(self) -> None:
        # By the bit length of their extent, then by their start in units of that size, so that a
        # look-up meets only its neighbours. Of equal accesses by one stream, the newest is enough.
        self._levels: dict[int, dict[int, _Bin]] = {}

    def record(self, stream: History) -> Clock:
        """Return all that is complete once an event recorded now is."""
        follows = stream.follows
        stream.follows = {other: n for other, n in follows.items() if n > other.observed}
        return {**stream.follows, stream: stream.issued}

    def wait(self, stream: History, clock: Clock) -> None:
        for other, count in clock.items():
            if count > stream.follows.get(other, other.observed):
                stream.follows[other] = count

    def observe(self, clock: Clock) -> None:
        for stream, count in clock.items():
            stream.observed = max(stream.observed, count)
            while stream.filed and stream.filed[0][0] <= count:
                self._forget(stream, *stream.filed.popleft())

    def issue(self, stream: History, name: str, accesses: list[Access]) -> None:
        """File a command's accesses, or raise `HazardError` and file nothing."""
        for access in accesses:
            for (other, earlier), (number, other_name) in self._near(access):
                if (
                    other is not stream
                    and (access.writes or earlier.writes)
                    and number > stream.follows.get(other, 0)
                    and access.overlaps(earlier)
                ):
                    raise HazardError(
                        f"{name} on {stream.name} {access}, while {other_name} on {other.name} "
                        f"{earlier}; no event orders the two"
                    )
        stream.issued += 1
        for access in accesses:
            level = (access.stop - access.start).bit_length()
            bins = self._levels.setdefault(level, {})
            bins.setdefault(access.start >> level, {})[stream, access] = (stream.issued, name)
            stream.filed.append((stream.issued, access))

    def check_unused(self, start: int, nbytes: int) -> None:
        block = span(start, nbytes, True)
        for (stream, access), (_, name) in self._near(block):
            if block.overlaps(access):
                raise HazardError(
                    f"the block at {start:#x} is being freed, but {name} on {stream.name} "
                    f"{access} and has not been seen to finish"
                )

    def _near(self, access: Access) -> Iterator[tuple[tuple[History, Access], tuple[int, str]]]:
        start, stop = access.start, access.stop
        for level, bins in self._levels.items():
            reach = range((start >> level) - 1, (stop >> level) + 1)
            keys: Iterable[int] = reach if len(reach) <= len(bins) else bins
            for key in keys:
                if key in reach and key in bins:
                    yield from bins[key].items()

    def _forget(self, stream: History, number: int, access: Access) -> None:
        level = (access.stop - access.start).bit_length()
        bins = self._levels.get(level, {})
        entries = bins.get(access.start >> level, {})
        if entries.get((stream, access), (0,))[0] == number:
            del entries[stream, access]
            if not entries:
                del bins[access.start >> level]
            if not bins:
                del self._levels[level]
