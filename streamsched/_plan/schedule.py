"""Plans a whole captured graph at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .dag import COMPUTE, Lane, Vertex
from .edges import plan_waits
from .tracker import Access, Tracker


@dataclass
class Step:
    """One task of a planned graph. Tasks are named by their place in program order."""

    task: int
    #: A stream that belongs to the graph, numbered from 0.
    stream: int
    waits: list[int]
    #: Whether a later step waits for it.
    records: bool = False


def dependencies(tasks: Sequence[Sequence[Access]]) -> list[list[int]]:
    """Return, for each task, the earlier ones that it must follow, less those that are implied."""
    trackers: dict[Tracker, Tracker] = {}
    ancestors: list[int] = []  # A bit for each.
    reduced: list[list[int]] = []
    for number, accesses in enumerate(tasks, 1):
        vertex = Vertex(COMPUTE)
        vertex.number = number
        for access in accesses:
            if access.tracker not in trackers:
                trackers[access.tracker] = Tracker(access.tracker.whole)
            trackers[access.tracker].add(vertex, access)
        reached = 0
        direct = []
        for dep in sorted([dep.number - 1 for dep in vertex.deps], reverse=True):
            if not reached >> dep & 1:
                direct.append(dep)
                reached |= ancestors[dep] | 1 << dep
        ancestors.append(reached)
        reduced.append(direct[::-1])
    return reduced


def schedule(deps: Sequence[Sequence[int]], devices: Sequence[int], width: int) -> list[Step]:
    """List-schedule tasks onto at most `width` streams a device, longest remaining path first.

    Durations are unknown, so every task counts as one unit of time.
    """
    count = len(deps)
    height = [1] * count
    for task in range(count - 1, -1, -1):
        for dep in deps[task]:
            height[dep] = max(height[dep], height[task] + 1)
    free_at: dict[Lane, int] = {}
    streams: dict[Lane, int] = {}
    ends = [0] * count
    vertices = [Vertex(COMPUTE) for _ in range(count)]
    steps: dict[int, Step] = {}
    # A task is higher than all its dependents, so this order is a legal one.
    for task in sorted(range(count), key=lambda task: -height[task]):
        vertex = vertices[task]
        vertex.number = task
        vertex.deps = [vertices[dep] for dep in deps[task]]
        ready = max([ends[dep] for dep in deps[task]], default=0)
        lane = _earliest(vertex, devices[task], ready, free_at, width)
        ends[task] = free_at[lane] = max(ready, free_at.get(lane, 0)) + 1
        waits = [dep.number for dep in plan_waits(vertex.deps, lane)]
        lane.append(vertex, 1)
        for dep in waits:
            steps[dep].records = True
        steps[task] = Step(task, streams.setdefault(lane, len(streams)), waits)
    return list(steps.values())


def _earliest(
    vertex: Vertex, device: int, ready: int, free_at: dict[Lane, int], width: int
) -> Lane:
    """Return the lane where a task starts first; of equals, one that ends in a dependency."""
    lanes = [lane for lane in free_at if lane.device == device]
    if len(lanes) < width:
        lanes.append(Lane(device, "compute"))

    def cost(lane: Lane) -> tuple[int, bool, bool]:
        follows = any(dep.lane is lane and dep.position == lane.position for dep in vertex.deps)
        return max(ready, free_at.get(lane, 0)), not follows, lane.position > 0

    return min(lanes, key=cost)
