"""Dependencies and waits order every conflict, and no wait is implied by the others.

Sets of tasks are integers here, with a bit for each.
"""

import itertools
import random

import numpy as np
import pytest

from streamsched._plan.dag import COMPUTE, Lane, Vertex
from streamsched._plan.edges import plan_waits
from streamsched._plan.schedule import dependencies, schedule
from streamsched._plan.tracker import EXCLUDES, OVERWRITE, READ, UPDATE, Access, Tracker

from .grids import rectangle, region


def random_tasks(rng, count):
    """Return each task's accesses, the earlier tasks that it conflicts with, and the trackers."""
    arrays = [np.empty((6, 6), "u4") for _ in range(rng.randint(1, 5))]
    trackers = [Tracker(region(array)) for array in arrays]
    uses, tasks = [], []
    for _ in range(count):
        uses.append([])
        tasks.append([])
        for place in rng.choices(range(len(arrays)), k=rng.randint(1, 3)):
            whole, tracker = rng.random() < 0.2, trackers[place]
            view = arrays[place] if whole else rectangle(rng, arrays[place])
            mode = rng.choice((READ, READ, READ, UPDATE, OVERWRITE))
            uses[-1].append((view, mode))
            tasks[-1].append(Access(tracker, tracker.whole if whole else region(view), mode))

    def conflict(first, second):
        pairs = itertools.product(uses[first], uses[second])
        return any((m | n) & EXCLUDES and np.shares_memory(a, b) for (a, m), (b, n) in pairs)

    conflicts = [bits(e for e in range(task) if conflict(e, task)) for task in range(count)]
    return tasks, conflicts, trackers


def bits(tasks):
    return sum({1 << task for task in tasks})


def through(tasks, ancestors):
    """Return these tasks and all that precede them."""
    reached = bits(tasks)
    for task in tasks:
        reached |= ancestors[task]
    return reached


def assert_needed(waits, others, ancestors, complete=0):
    for wait in waits:
        rest = through([*others, *(one for one in waits if one != wait)], ancestors)
        assert not (rest | complete) >> wait & 1, "a wait is implied"
    assert len(set(waits)) == len(waits)


@pytest.mark.parametrize("lanes", [1, 2, 4, 9])
def test_on_any_lanes_waits_order_every_conflict_and_none_is_implied(lanes):
    rng = random.Random(lanes)
    total = 0
    for _ in range(40):
        tasks, conflicts, trackers = random_tasks(rng, 40)
        queues = {Lane(0, "compute"): [] for _ in range(lanes)}
        vertices, ancestors, complete = [], [], 0

        def retire(chosen, tasks=tasks, vertices=vertices):
            for task in range(len(vertices)):
                if chosen >> task & 1:
                    vertices[task].lane.retired = vertices[task].position
                    for access in tasks[task]:
                        access.tracker.remove(vertices[task], access)

        for task, accesses in enumerate(tasks):
            vertex = Vertex(COMPUTE)
            vertex.number = task + 1
            for access in accesses:
                access.tracker.add(vertex, access)
            deps = [dep.number - 1 for dep in vertex.deps]
            assert len(set(deps)) == len(deps)
            assert not bits(deps) & ~conflicts[task], "a dependency with no conflict"
            if task and rng.random() < 0.15:
                ended = through([rng.randrange(task)], ancestors) & ~complete
                retire(ended)
                complete |= ended
            lane = rng.choice(list(queues))
            waits = [dep.number - 1 for dep in plan_waits(vertex.deps, lane)]
            tail = queues[lane][-1:]
            ancestors.append(through(tail + waits, ancestors))
            assert not conflicts[task] & ~(ancestors[task] | complete), "an unordered conflict"
            assert_needed(waits, tail, ancestors, complete)
            lane.append(vertex, rng.randint(1, 3))
            queues[lane].append(task)
            vertices.append(vertex)
            total += len(waits)
        retire(~complete)
        assert all(tracker.is_idle() for tracker in trackers)
    assert (total > 0) == (lanes > 1)


def test_a_captures_dependencies_are_the_transitive_reduction_of_its_conflicts():
    rng = random.Random(0)
    for _ in range(60):
        tasks, conflicts, trackers = random_tasks(rng, 30)
        ancestors = []
        for task, deps in enumerate(dependencies(tasks)):
            ancestors.append(through(deps, ancestors))
            assert not bits(deps) & ~conflicts[task]
            assert not conflicts[task] & ~ancestors[task]
            assert_needed(deps, [], ancestors)
        assert all(tracker.is_idle() for tracker in trackers)


@pytest.mark.parametrize("width", [1, 2, 6])
def test_a_captures_schedule_keeps_its_order_with_no_needless_wait_or_record(width):
    rng = random.Random(width)
    for _ in range(40):
        tasks, conflicts, _ = random_tasks(rng, 30)
        devices = rng.choices(range(rng.randint(1, 2)), k=len(tasks))
        steps = schedule(dependencies(tasks), devices, width)
        assert sorted(step.task for step in steps) == list(range(len(tasks)))
        ancestors, streams = {}, {}
        for step in steps:
            queue = streams.setdefault(step.stream, [])
            ancestors[step.task] = through(queue[-1:] + step.waits, ancestors)
            assert not conflicts[step.task] & ~ancestors[step.task]
            assert_needed(step.waits, queue[-1:], ancestors)
            queue.append(step.task)
        awaited = {task for step in steps for task in step.waits}
        assert {step.task for step in steps if step.records} == awaited
        assert list(streams) == list(range(len(streams)))
        homes = [{devices[task] for task in queue} for queue in streams.values()]
        assert all(len(home) == 1 and homes.count(home) <= width for home in homes)


def test_a_captures_independent_chains_each_get_a_stream_and_no_wait():
    deps = [[task - 3] if task >= 3 else [] for task in range(12)]
    steps = schedule(deps, [0] * 12, 4)
    assert len({(step.task % 3, step.stream) for step in steps}) == 3
    assert len({step.stream for step in steps}) == 3
    assert not any(step.waits for step in steps)
