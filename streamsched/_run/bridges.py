"""Our own streams as meeting points, for the protocols that name just one stream."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Final, TypeVar, cast

from .._plan.placement import Placement
from .engine import Engine
from .foreign import CapturingError, mark, wait_for
from .issuer import has_room
from .node import RETIRED, Node, StreamLane

T = TypeVar("T")

_CAPTURE_POLL: Final = 0.002


class Bridges:
    """Borrows the scheduler's lanes, since one more stream would share a hardware queue.

    The engine's lock guards it.
    """

    def __init__(self, engine: Engine, placements: list[Placement], drained: Node) -> None:
        self._engine = engine
        self._placements = placements
        self._drained = drained
        #: The latest point at which each lane was made to wait.
        self._marks: dict[StreamLane, Node] = {}

    def after(self, device: int, nodes: Iterable[Node]) -> StreamLane:
        """Return a lane whose later work follows these nodes, which are issued or retired."""
        with self._engine.lock:
            lane = self._choose(device)
            wait_for(self._engine, lane.stream, device, nodes)
            self._marks[lane] = mark(lane, "export")
            self._engine.submit(self._marks[lane])
        return lane

    def follow(self, device: int, produce: Callable[[int | None], T]) -> tuple[T, Node]:
        """Call a producer that makes a stream wait. Return its result, and a node for that wait."""
        engine, backend = self._engine, self._engine.backend
        with engine.lock:
            lane = self._choose(device)
            engine.borrow(lane)
        captured, ready = False, None
        try:
            with backend.bound(device):
                try:
                    result = produce(backend.stream_handle(lane.stream))
                finally:
                    captured = backend.is_capturing(lane.stream)
            if captured:
                raise CapturingError("the producer's stream")
            ready = self._marks[lane] = mark(lane, "wrap")
            return result, ready
        finally:
            if captured:
                engine.workers.submit(partial(self._sit_out_capture, lane))
            else:
                engine.give_back(lane, ready)

    def _choose(self, device: int) -> StreamLane:
        """Return the lane on which a wait holds up, and is held up by, the least."""
        place = self._placements[device]
        lanes = cast("list[StreamLane]", [*place.spare, *reversed(place.compute)])
        if not lanes[0].is_idle():
            self._engine.poll()
        waiting = [lane for lane, node in self._marks.items() if node.state != RETIRED]
        waiting = [lane for lane in lanes if lane in waiting]
        # However many producers are slow, half of the compute lanes stay free of them.
        if len(waiting) >= max(len(place.spare) + len(place.compute) // 2, 1):
            lanes = waiting

        def cost(lane: StreamLane) -> tuple[bool, bool, bool, bool, int]:
            pinned = lane.last_pinned
            late = not has_room(lane) or (pinned is not None and not pinned.released)
            backlog = lane.position - lane.retired
            return late, lane is place.download, backlog > 0, lane not in waiting, backlog

        return min([*lanes, cast(StreamLane, place.download)], key=cost)

    def _sit_out_capture(self, lane: StreamLane) -> None:
        """A wait for a captured event has drawn the lane into that capture, until it ends."""
        engine = self._engine
        try:
            with engine.backend.bound(lane.device):
                while not self._drained.finished and engine.backend.is_capturing(lane.stream):
                    time.sleep(_CAPTURE_POLL)
        except Exception as error:
            engine.lose(error)
        engine.give_back(lane)
