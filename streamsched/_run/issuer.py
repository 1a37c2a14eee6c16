"""Puts nodes on streams, and finds out which have completed."""

from __future__ import annotations

from typing import Final, cast

from .._backends.base import Backend
from .._errors import DeviceLostError
from .._plan.edges import plan_waits
from .node import STARTED, Node, StreamLane
from .tracer import Tracer

#: Commands, waits and records that a stream may hold before it takes no further node. With the
#: largest node on top, that stays under the 1,000 or so at which a driver's launch call blocks.
WINDOW: Final = 640
MAX_WEIGHT: Final = 128


def has_room(lane: StreamLane) -> bool:
    return lane.position - lane.retired < WINDOW and not lane.reserved


class Issuer:
    """The engine's driver calls. Its lock guards this, and any error from here ends the device."""

    __slots__ = ("backend", "busy", "in_flight", "queries", "records", "tracer", "waits")

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.tracer = Tracer(backend)
        #: The lanes that have issued nodes.
        self.busy: dict[StreamLane, None] = {}
        self.in_flight = 0
        self.records = 0
        self.waits = 0
        self.queries = 0

    def issue(self, node: Node, lane: StreamLane) -> Exception | None:
        """Enqueue a node and its event. Return the error if the driver refused its commands."""
        backend = self.backend
        refusal: Exception | None = None
        previous = backend.bind(lane.device)
        try:
            node.state = STARTED
            deps = node.deps
            # The next link of a chain needs no wait.
            if len(deps) != 1 or deps[0].lane is not lane or self.tracer.active:
                self.prepare(node, lane)
            try:
                if node.launch is not None:
                    backend.launch(lane.stream, node.launch)
                elif node.work is not None:
                    node.work(lane.stream)
            except DeviceLostError:
                raise
            except Exception as error:
                # Some of its commands may be queued, so it still needs its event.
                refusal = error
            node.event = backend.record(lane.stream, node.timing is not None)
        finally:
            backend.unbind(previous)
        self.commit(node, lane)
        return refusal

    def prepare(self, node: Node, lane: StreamLane) -> None:
        """Order a lane after a node's dependencies. The lane's device is bound."""
        waits = plan_waits(node.deps, lane)
        for dep in waits:
            self.backend.wait(lane.stream, cast(Node, dep).event)
            self.waits += 1
            node.weight += 1
        if self.tracer.active and lane.id >= 0:
            self.tracer.begin(node, lane, waits)
            self.records += 1
            node.weight += 1

    def commit(self, node: Node, lane: StreamLane) -> None:
        """Note that a node and its event are on a lane."""
        lane.append(node, node.weight + 1)
        if not lane.queue:
            self.busy[lane] = None
        lane.queue.append(node)
        self.in_flight += 1
        self.records += 1
        if node.timing is not None:
            self.tracer.enqueued(node)

    def completed_position(self, lane: StreamLane) -> int:
        """Return how far a busy lane has got. One query if it has not moved, two if it is idle."""
        queue = lane.queue
        previous = self.backend.bind(lane.device)
        try:
            if not self._query(queue[0]):
                return lane.retired
            done, pending = 0, len(queue)
            probe = pending - 1
            while probe > done:
                if self._query(queue[probe]):
                    done = probe
                else:
                    pending = probe
                probe = (done + pending) // 2
            return queue[done].position
        finally:
            self.backend.unbind(previous)

    def pop(self, lane: StreamLane) -> Node:
        """Take the oldest node, which is complete, off a lane."""
        node = lane.queue.popleft()
        lane.retired = node.position
        if not lane.queue:
            del self.busy[lane]
        self.in_flight -= 1
        if node.timing is not None:
            self.tracer.end(node, lane)
        if node.event is lane.watched:
            lane.watched = None  # Its watcher recycles it.
        else:
            self.backend.recycle(node.event)
        node.event = None
        return node

    def _query(self, node: Node) -> bool:
        self.queries += 1
        return self.backend.query(node.event)
