"""Edges to and from other libraries' streams."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Final

from .._plan.dag import COMPUTE
from .engine import Engine
from .node import DEVICE, RETIRED, Node, StreamLane

_MAX_BRIDGES: Final = 4


class Foreign:
    """The engine's lock guards it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: Lanes for the foreign streams that have a node in flight, by device and handle.
        self._lanes: dict[tuple[int, int], StreamLane] = {}
        #: Streams of ours that run nothing and only wait, made as they are needed.
        self.bridges: list[StreamLane] = []

    def device_of(self, handle: int, default: int) -> int:
        backend = self._engine.backend
        with backend.bound(default):
            device = backend.device_of_stream(handle)
        return default if device is None else device

    def record(self, handle: int, device: int, name: str) -> Node:
        """Return a node that ends with the work now on a foreign stream, if submitted at once."""
        key = (device, handle)
        with self._engine.lock:
            if key not in self._lanes:
                self._lanes[key] = StreamLane(device, "foreign", self._stream(device, handle), -1)
            node = mark(self._lanes[key], name)
        node.cleanup = partial(self._forget, key, node)
        return node

    def order(self, handle: int, device: int, nodes: Iterable[Node]) -> None:
        """Make a foreign stream wait for nodes that are issued or retired."""
        self._wait(self._stream(device, handle), device, nodes)

    def bridge(self, device: int, nodes: Iterable[Node] = ()) -> StreamLane:
        """Return a stream that waits for these nodes, and if possible for nothing else."""
        engine = self._engine
        with engine.lock:
            own = [lane for lane in self.bridges if lane.device == device]
            if not any(lane.is_idle() for lane in own):
                engine.poll()
            lane = min(own, key=lambda lane: lane.position - lane.retired, default=None)
            if lane is None or (not lane.is_idle() and len(own) < _MAX_BRIDGES):
                with engine.backend.bound(device):
                    lane = StreamLane(device, "bridge", engine.backend.create_stream(device), -1)
                    self.bridges.append(lane)
            self._wait(lane.stream, device, nodes)
            return lane

    def _stream(self, device: int, handle: int) -> Any:
        with self._engine.backend.bound(device):
            return self._engine.backend.foreign_stream(device, handle)

    def _wait(self, stream: Any, device: int, nodes: Iterable[Node]) -> None:
        engine = self._engine
        with engine.lock, engine.backend.bound(device):
            for node in nodes:
                if node.state != RETIRED:
                    engine.backend.wait(stream, node.event)
                    engine.issuer.waits += 1

    def _forget(self, key: tuple[int, int], node: Node) -> None:
        lane = node.pinned
        if lane is not None and lane.last_pinned is node and self._lanes.get(key) is lane:
            del self._lanes[key]


def mark(lane: StreamLane, name: str) -> Node:
    """Return a node that only records an event on a lane."""
    node = Node(DEVICE, name, (), lane.device, COMPUTE)
    node.pinned = lane
    node.weight = 0
    return node
