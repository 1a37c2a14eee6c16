"""Which lane a task shares when none is free. No thread and no device takes part."""

from streamsched._plan.dag import COMPUTE, Lane, Vertex
from streamsched._plan.edges import plan_waits
from streamsched._plan.placement import Placement


class Device:
    """Places tasks as the engine does. Nothing completes until a test says so."""

    def __init__(self, streams):
        self.lanes = [Lane(0, "compute") for _ in range(streams)]
        self._placement = Placement(self.lanes, Lane(0, "upload"), Lane(0, "download"), [])
        self._count = 0

    def add(self, *deps):
        """Return a new task, whose lane is `None` if it is held on the host."""
        vertex = Vertex(COMPUTE)
        vertex.number = self._count = self._count + 1
        vertex.deps = list(deps)
        vertex.family = min([vertex.number, *[dep.family for dep in deps]])
        lane = self._placement.choose(vertex) or self._placement.share(vertex)
        if lane is not None:
            waits = plan_waits(vertex.deps, lane)
            lane.append(vertex, 2 + len(waits))
        return vertex


def test_every_fork_is_spread_evenly_although_one_lane_has_all_the_joins():
    device = Device(4)
    fork = device.add()
    for _ in range(20):
        branches = [device.add(fork) for _ in range(8)]
        assert [sum(one.lane is lane for one in branches) for lane in device.lanes] == [2] * 4
        fork = device.add(*branches)


def test_a_task_is_held_rather_than_queued_behind_a_stranger():
    device = Device(2)
    stranger, parent = device.add(), device.add()
    assert device.add().lane is None
    assert stranger.lane not in {device.add(parent).lane for _ in range(10)}


def test_a_fork_does_not_pile_up_on_one_lane_while_a_stranger_has_the_other():
    device = Device(2)
    _, parent = device.add(), device.add()
    lanes = [device.add(parent).lane for _ in range(10)]
    assert lanes[:2] == [parent.lane] * 2
    assert lanes[-1] is None
    parent.lane.retired = parent.position
    assert device.add(parent).lane is parent.lane


def test_a_wait_makes_relatives_of_two_lanes():
    device = Device(2)
    first, second = device.add(), device.add()
    assert device.add(first, second).lane is second.lane
    assert {device.add(second).lane for _ in range(4)} == set(device.lanes)


def test_a_lane_that_has_stalled_stops_taking_its_share():
    device = Device(2)
    parent = device.add()
    stalled, moving = device.lanes
    taken = 0
    for _ in range(200):
        taken += device.add(parent).lane is stalled
        moving.retired = max(moving.position - 4, 0)
    assert taken < 20


def test_a_lane_is_not_kept_waiting_while_another_task_could_start_on_it():
    def place_a_late_reader(rival):
        device = Device(2)
        short, long = device.add(), device.add()
        middle = device.add(device.add(long))
        device.add(middle)
        if rival:
            assert device.add().lane is None
        return short.lane, device.add(short, middle).lane

    lane, chosen = place_a_late_reader(rival=False)
    assert chosen is lane
    assert place_a_late_reader(rival=True)[1] is None


def test_an_endless_chain_gives_way_to_a_task_that_waits_for_a_lane():
    device = Device(2)
    _, tail = device.add(), device.add()
    assert device.add().lane is None
    chain = [tail]
    while chain[-1].lane is not None and len(chain) < 1000:
        chain.append(device.add(chain[-1]))
    assert 100 < len(chain) < 1000
    tail.lane.retired = tail.lane.position
    late = device.add()
    assert late.lane is tail.lane
    assert device.add(late).lane is late.lane
