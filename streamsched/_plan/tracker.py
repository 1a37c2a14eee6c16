"""Dependencies from the bytes that tasks touch."""

from __future__ import annotations

from typing import Final

from .dag import Vertex
from .index import Index
from .region import Region
from .spoils import Spoils

# A mode is made of these bits.
#: The task needs the contents, so spoiled bytes fail it.
READS: Final = 1
#: The task replaces the contents, so it spoils them or mends them.
WRITES: Final = 2
#: The task conflicts with readers too.
EXCLUDES: Final = 4

READ: Final = READS
OVERWRITE: Final = WRITES | EXCLUDES
UPDATE: Final = READS | WRITES | EXCLUDES
#: Ordered like a reader or like a writer, but blind to the contents.
OBSERVE: Final = 0
FENCE: Final = EXCLUDES


class Access:
    """A way of touching some bytes. Fixed once in use, so an array makes each of its own once."""

    __slots__ = ("exempt", "mode", "owner", "region", "tracker")

    def __init__(self, tracker: Tracker, region: Region, mode: int, owner: object = None) -> None:
        self.tracker = tracker
        self.region = region
        self.mode = mode
        #: Whatever keeps the bytes allocated, unless the tracker's pool does.
        self.owner = owner
        #: Bytes that a replay writes before it reads them, so that their old contents do not count.
        self.exempt: tuple[Region, ...] = ()

    def overlaps(self, other: Access) -> bool:
        return self.tracker is other.tracker and self.region.overlaps(other.region)


class _Entry:
    """The last writer of one region, and its readers since, while they are unfinished."""

    __slots__ = ("readers", "region", "writer")

    def __init__(self, region: Region) -> None:
        self.region = region
        self.writer: Vertex | None = None
        self.readers: dict[Vertex, None] = {}

    def precede(self, vertex: Vertex, excludes: bool) -> None:
        if self.writer is not None:
            vertex.follow(self.writer)
        if excludes and self.readers:
            for reader in self.readers:
                vertex.follow(reader)


class Tracker:
    """The unfinished users of one allocation, or of one address space.

    An access whose region is the very object `whole` takes no search while no part is in use.
    """

    __slots__ = ("_index", "_parts", "_whole", "spoils", "whole")

    def __init__(self, whole: Region | None = None) -> None:
        self.whole = whole or Region(0, 1 << 61)
        self.spoils: Spoils | None = None
        self._whole = _Entry(self.whole)
        self._parts: dict[object, _Entry] = {}
        self._index: Index[_Entry] = Index()

    def is_idle(self) -> bool:
        return self._whole.writer is None and not self._whole.readers and not self._parts

    def add(self, vertex: Vertex, access: Access) -> None:
        """Make the newest task follow those that it conflicts with, and note it for later ones."""
        region = access.region
        excludes = access.mode & EXCLUDES != 0
        entry = self._whole
        if excludes and entry.readers:
            entry.precede(vertex, excludes)
        elif entry.writer is not None:
            vertex.follow(entry.writer)
        if self._parts:
            for part in self._index.overlapping(region):
                part.precede(vertex, excludes)
                # Whoever would have to follow this part's users will follow us, and so them.
                if excludes and part.region.key != region.key and region.covers(part.region):
                    self._drop(part)
        if region is not self.whole:
            entry = self._part(region)
        if excludes:
            entry.writer = vertex
            if entry.readers:
                entry.readers.clear()
        else:
            entry.readers[vertex] = None

    def impose(self, vertex: Vertex, region: Region) -> Access:
        """Make later users of a region follow an older task. Return what `remove` needs."""
        own = Region(region.start, region.run, region.axes)
        own.key = object()  # So that it displaces no writer, which it does not follow.
        self._part(own).writer = vertex
        return Access(self, own, FENCE)

    def remove(self, vertex: Vertex, access: Access) -> None:
        """Forget a finished task."""
        entry = self._whole if access.region is self.whole else self._parts.get(access.region.key)
        if entry is None:
            return
        if entry.writer is vertex:
            entry.writer = None
        if vertex in entry.readers:
            del entry.readers[vertex]
        if entry is not self._whole and entry.writer is None and not entry.readers:
            self._drop(entry)

    def writers(self, region: Region) -> list[Vertex]:
        """Return the tasks that a new reader of the region would follow."""
        entries = [self._whole, *self._index.overlapping(region)]
        return [entry.writer for entry in entries if entry.writer is not None]

    def _part(self, region: Region) -> _Entry:
        entry = self._parts.get(region.key)
        if entry is None:
            entry = self._parts[region.key] = _Entry(region)
            self._index.add(entry, region)
        return entry

    def _drop(self, entry: _Entry) -> None:
        del self._parts[entry.region.key]
        self._index.discard(entry, entry.region)
