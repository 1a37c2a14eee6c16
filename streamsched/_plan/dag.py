"""The plain data that planning works on: tasks, and the streams that they are put on."""

from __future__ import annotations

from typing import Final

# What a task needs a stream for.
COMPUTE: Final = 0
UPLOAD: Final = 1
DOWNLOAD: Final = 2
#: A copy from device memory to device memory.
TRANSFER: Final = 3

#: For some lanes, a position up to which their work precedes something. Shared, so never changed.
Clock = dict["Lane", int]

NO_CLOCK: Final[Clock] = {}


class Vertex:
    """A task, as far as planning cares."""

    __slots__ = (
        "clock", "deps", "due", "family", "lane", "mark", "number", "position", "released", "route",
    )  # fmt: skip

    def __init__(self, route: int) -> None:
        self.route = route
        #: Its place in program order, from 1.
        self.number = 0
        #: The tasks that it must follow.
        self.deps: list[Vertex] = []
        #: The number of its oldest known ancestor. Tasks that share one are related.
        self.family = 0
        #: The number of the last task to depend on it, which keeps `deps` free of repeats.
        self.mark = 0
        #: Whether its dependents may go on a lane: it is on one itself, or it is finished.
        self.released = False
        self.lane: Lane | None = None
        self.position = 0
        #: Once on a lane, the step at which it would end if every task took one step.
        self.due = 0
        #: What precedes it on other lanes.
        self.clock = NO_CLOCK

    def follow(self, dep: Vertex) -> None:
        """Add a dependency. Only the newest task may do so."""
        if dep.mark != self.number and dep is not self:
            dep.mark = self.number
            self.deps.append(dep)


class Lane:
    """A stream, as far as planning cares. Positions count the commands put on it."""

    __slots__ = ("clock", "device", "due", "family", "kind", "position", "reserved", "retired")

    def __init__(self, device: int, kind: str) -> None:
        self.device = device
        self.kind = kind
        self.position = 0
        #: The position up to which its work is known to be complete.
        self.retired = 0
        #: What its next task will follow on other lanes.
        self.clock = NO_CLOCK
        #: The family of its newest task, and the step at which that is due.
        self.family = 0
        self.due = 0
        #: How many are enqueuing on it outside the engine's lock.
        self.reserved = 0

    def is_idle(self) -> bool:
        return self.position == self.retired and not self.reserved

    def append(self, vertex: Vertex, commands: int) -> None:
        start = self.due
        for dep in vertex.deps:
            if dep.due > start:
                start = dep.due
        self.due = vertex.due = start + 1
        self.position += commands
        self.family = vertex.family
        vertex.lane = self
        vertex.position = self.position
        vertex.clock = self.clock
