"""Edges to and from other libraries' streams."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from .._plan.dag import COMPUTE
from .engine import Engine
from .node import DEVICE, RETIRED, Node, StreamLane


class CapturingError(RuntimeError):
    """An event recorded in a capture never completes, and a wait for outside work ruins one."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is capturing a graph, so it cannot be ordered against tasks; "
            "do this before the capture begins, or after it ends"
        )


class Foreign:
    """The engine's lock guards it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: Lanes for the foreign streams that have a node in flight, by device and handle.
        self._lanes: dict[tuple[int, int], StreamLane] = {}

    def device_of(self, handle: int) -> int | None:
        """Return a stream's device, or `None` for a default stream, which every device has."""
        backend = self._engine.backend
        with backend.bound(0):
            return backend.device_of_stream(handle)

    def record(self, handle: int, device: int, name: str) -> Node:
        """Return a node that ends with the work now on a foreign stream, if submitted at once."""
        key = (device, handle)
        with self._engine.lock:
            stream = self.stream(handle, device)
            if key not in self._lanes:
                self._lanes[key] = StreamLane(device, "foreign", stream, -1)
            node = mark(self._lanes[key], name)
        node.cleanup = partial(self._forget, key, node)
        return node

    def order(self, handle: int, device: int, nodes: Iterable[Node]) -> None:
        """Make a foreign stream wait for nodes that are issued or retired."""
        with self._engine.lock:
            # What is finished needs no edge, and so may be used in a capture.
            if unfinished := [node for node in nodes if node.state != RETIRED]:
                wait_for(self._engine, self.stream(handle, device), device, unfinished)

    def stream(self, handle: int, device: int) -> Any:
        """Return a foreign stream that is fit to record and wait on."""
        backend = self._engine.backend
        with backend.bound(device):
            stream = backend.foreign_stream(device, handle)
            if backend.is_capturing(stream):
                raise CapturingError(f"stream {handle:#x}")
        return stream

    def _forget(self, key: tuple[int, int], node: Node) -> None:
        lane = node.pinned
        if lane is not None and lane.last_pinned is node and self._lanes.get(key) is lane:
            del self._lanes[key]


def wait_for(engine: Engine, stream: Any, device: int, nodes: Iterable[Node]) -> None:
    """Make a stream wait for nodes that are issued or retired. The caller holds the lock."""
    with engine.backend.bound(device):
        for node in nodes:
            if node.state != RETIRED:
                engine.backend.wait(stream, node.event)
                engine.issuer.waits += 1


def mark(lane: StreamLane, name: str) -> Node:
    """Return a node that only records an event on a lane."""
    node = Node(DEVICE, name, (), lane.device, COMPUTE)
    node.pinned = lane
    node.weight = 0
    return node
