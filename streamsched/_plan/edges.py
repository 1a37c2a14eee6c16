"""Which dependencies need an event wait, by vector clocks."""

from __future__ import annotations

from .dag import Clock, Lane, Vertex


def is_implied(dep: Vertex, lane: Lane) -> bool:
    """Whether a lane's next task follows `dep` with no further wait."""
    other = dep.lane
    return (
        other is None
        or other is lane
        or other.retired >= dep.position
        or lane.clock.get(other, 0) >= dep.position
    )


def plan_waits(deps: list[Vertex], lane: Lane) -> list[Vertex]:
    """Return the fewest of `deps` that a lane must wait for, and move its clock past them.

    Each of `deps` is on a lane, or is finished.
    """
    newest: dict[Lane, Vertex] = {}
    for dep in deps:
        other = dep.lane
        if other is not None and not is_implied(dep, lane):
            rival = newest.get(other)
            if rival is None or rival.position < dep.position:
                newest[other] = dep
    if not newest:
        return []
    clock: Clock = {}
    _merge(clock, lane.clock, lane)
    for dep in newest.values():
        _merge(clock, dep.clock, lane)
    waits = []
    for other, dep in newest.items():
        if clock.get(other, 0) < dep.position:
            clock[other] = dep.position
            waits.append(dep)
    lane.clock = clock
    return waits


def _merge(clock: Clock, source: Clock, own: Lane) -> None:
    for lane, position in source.items():
        # Dropping what is complete keeps short-lived lanes from piling up.
        if lane is not own and position > lane.retired and position > clock.get(lane, 0):
            clock[lane] = position
