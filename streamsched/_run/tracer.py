"""Times tasks with device events."""

from __future__ import annotations

import importlib.util
from collections import deque
from typing import Any, Final, NamedTuple

from .._backends.base import Backend
from .._plan.dag import Vertex
from .node import Node, StreamLane

MAX_SPANS: Final = 100_000

# Drivers give elapsed time as float32 milliseconds, which resolves 0.1 us only up to a second.
_ANCHOR_AGE: Final = 1.0


class Timing:
    """What is known of a traced node's time."""

    __slots__ = ("elapsed", "event", "issued", "range", "waited")

    def __init__(self, issued: float, event: Any = None, waited: tuple[int, ...] = ()) -> None:
        self.issued = issued
        self.event = event
        self.waited = waited
        self.elapsed: float | None = None
        self.range: Any = None


class Record(NamedTuple):
    number: int
    name: str
    #: `None` for a host function.
    lane: StreamLane | None
    start: float
    end: float
    #: The numbers of the nodes whose events it waited for.
    waited: tuple[int, ...]


class _Clock:
    """Places one device's events on the host's clock, with no extra event and no wait."""

    __slots__ = ("anchor", "anchor_time", "offset")

    def __init__(self, anchor: Any, issued: float) -> None:
        self.anchor = anchor
        self.anchor_time = 0.0
        #: Host time less device time. No task starts before it is issued and one on an idle
        #: stream starts at once, so the largest such difference is close to the truth.
        self.offset = issued


class Tracer:
    """The newest spans. The engine's lock guards it."""

    __slots__ = ("_backend", "_clocks", "_nvtx", "_origin", "_records", "active")

    def __init__(self, backend: Backend) -> None:
        self.active = False
        self._backend = backend
        self._nvtx: Any = None
        self._origin = backend.now()
        self._clocks: dict[int, _Clock] = {}
        self._records: deque[Record] = deque(maxlen=MAX_SPANS)

    def start(self) -> None:
        if self._nvtx is None and importlib.util.find_spec("nvtx") is not None:
            self._nvtx = importlib.import_module("nvtx")
        self.active = True

    def begin(self, node: Node, lane: StreamLane, waits: list[Vertex]) -> None:
        issued = self._backend.now()
        event = self._backend.record(lane.stream, True)
        node.timing = Timing(issued, event, tuple([dep.number for dep in waits]))
        if self._nvtx is not None:
            # Around the driver calls, which lets a profiler project it onto the device's work.
            label = node.name.encode(errors="replace").decode()
            node.timing.range = self._nvtx.start_range(label, domain="streamsched")

    def enqueued(self, node: Node) -> None:
        if self._nvtx is not None and node.timing.range is not None:
            self._nvtx.end_range(node.timing.range)

    def end(self, node: Node, lane: StreamLane) -> None:
        backend = self._backend
        timing: Timing = node.timing
        if lane.device not in self._clocks:
            self._clocks[lane.device] = _Clock(timing.event, timing.issued)
        clock = self._clocks[lane.device]
        with backend.bound(lane.device):
            start = clock.anchor_time + backend.elapsed(clock.anchor, timing.event)
            elapsed = timing.elapsed = backend.elapsed(timing.event, node.event)
        clock.offset = max(clock.offset, timing.issued - start)
        if start - clock.anchor_time > _ANCHOR_AGE:
            backend.recycle(clock.anchor)
            clock.anchor, clock.anchor_time = timing.event, start
        elif timing.event is not clock.anchor:
            backend.recycle(timing.event)
        timing.event = None
        self._records.append(
            Record(node.number, node.name, lane, start, start + elapsed, timing.waited)
        )

    def end_on_host(self, node: Node, started: float, shown: bool) -> None:
        ended = self._backend.now()
        node.timing = Timing(started)
        node.timing.elapsed = ended - started
        if shown:  # A job of ours shows as the device work that it submits.
            self._records.append(Record(node.number, node.name, None, started, ended, ()))

    def records(self) -> list[Record]:
        """Return the spans, in seconds since the scheduler opened."""
        shifted = []
        for record in self._records:
            offset = 0.0 if record.lane is None else self._clocks[record.lane.device].offset
            shift = offset - self._origin
            shifted.append(record._replace(start=record.start + shift, end=record.end + shift))
        return shifted

    def close(self) -> None:
        for clock in self._clocks.values():
            self._backend.recycle(clock.anchor)
