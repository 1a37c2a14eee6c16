"""Which stream a task goes on."""

from __future__ import annotations

from typing import Final

from .dag import COMPUTE, DOWNLOAD, UPLOAD, Lane, Vertex
from .edges import is_implied

#: A lane has fallen behind when its backlog exceeds this many times the least, plus the slack.
_BEHIND: Final = 3
_SLACK: Final = 8
#: The steps that a task may queue past its dependencies while strangers hold other lanes.
_REACH: Final = 3
#: How many tasks may pass one that waits for a lane. Chains that are fed without a pause would
#: otherwise keep it out for ever.
_PASSES: Final = 256


class Placement:
    """The lanes of one device, and the rule that shares them out.

    A kernel or a fill takes a compute lane. The upload and the download lane take only copies
    that can start at once, so nothing on them is ever stalled. A copy that has to wait follows its
    predecessor, or takes a spare lane.
    """

    __slots__ = ("_passed", "_wanting", "compute", "device", "download", "spare", "upload")

    def __init__(self, compute: list[Lane], upload: Lane, download: Lane, spare: list[Lane]):
        self.device = upload.device
        self.compute = compute
        self.upload = upload
        self.download = download
        self.spare = spare
        #: The number of the newest task that could start but found no lane; 0 once it has one.
        self._wanting = 0
        #: The tasks queued meanwhile, since a lane was last idle.
        self._passed = 0

    def choose(self, vertex: Vertex) -> Lane | None:
        """Return a lane on which the task waits for nothing unrelated, if there is one.

        Each of its dependencies is on a lane, or is finished.
        """
        if vertex.route == COMPUTE:
            # A link of a chain is by far the commonest task.
            if len(vertex.deps) == 1 and not self._wanting:
                dep = vertex.deps[0]
                lane = dep.lane
                if lane in self.compute and lane.position == dep.position and not lane.reserved:
                    return lane
            lane = self._follow(vertex) or _free(vertex, self.compute)
            return None if lane is None or self._gives_way(vertex, lane) else lane
        direct = self.upload if vertex.route == UPLOAD else self.download
        ready = all(is_implied(dep, direct) for dep in vertex.deps)
        if ready and vertex.route in (UPLOAD, DOWNLOAD):
            return direct
        lane = self._follow(vertex) or _free(vertex, self.spare)
        return direct if lane is None and ready else lane

    def share(self, vertex: Vertex) -> Lane | None:
        """For a task that `choose` had no lane for: the lane of relatives where it starts first.

        Behind a stranger it could wait for long while another lane falls idle, so `None` means
        that it had better stay on the host.
        """
        if vertex.route != COMPUTE:
            return None
        if len(self.compute) == 1:
            return self.compute[0]
        unfinished = [dep for dep in vertex.deps if not _is_complete(dep)]
        lanes = _of_relatives(vertex, unfinished, self.compute)
        ready = max([dep.due for dep in unfinished], default=0)
        best = _soonest([lane for lane in lanes if not lane.reserved], unfinished, ready)
        if not unfinished:
            if best is None:
                self._wanting = max(self._wanting, vertex.number)
            return best
        if best is None or self._gives_way(vertex, best):
            return None
        # Queueing cannot be undone, so a whole graph could pile up on one lane while the strangers'
        # lanes fall idle. A task that is held is placed again when its dependencies are complete.
        return best if len(lanes) == len(self.compute) or best.due < ready + _REACH else None

    def may_take(self, lane: Lane, vertex: Vertex) -> bool:
        """Whether a compute lane with room may take a task that waits for room on any of them."""
        if vertex.route != COMPUTE:
            return False
        related = False
        for dep in vertex.deps:
            if not _is_complete(dep):
                return False
            related = related or dep.family == lane.family
        return lane.is_idle() or (related and not any(map(Lane.is_idle, self.compute)))

    def _gives_way(self, vertex: Vertex, lane: Lane) -> bool:
        """Whether a task should leave a lane to one that is waiting to start. Keeps the count."""
        if not self._wanting:
            return False
        if lane.is_idle():
            self._passed = 0
            if vertex.number >= self._wanting:
                self._wanting = 0
            return False
        self._passed += 1
        if self._passed > _PASSES:
            return not all(_is_complete(dep) for dep in vertex.deps)
        # The lane would stand still until such a dependency ends.
        return any(dep.due > lane.due and not is_implied(dep, lane) for dep in vertex.deps)

    def _follow(self, vertex: Vertex) -> Lane | None:
        """Return the compute lane that ends in a dependency: the last due, then the newest."""
        best: Lane | None = None
        latest = (0, 0)
        for dep in vertex.deps:
            lane = dep.lane
            if (
                lane in self.compute
                and lane.position == dep.position
                and not lane.reserved
                and (dep.due, dep.number) > latest
            ):
                best = lane
                latest = dep.due, dep.number
        return best


def _free(vertex: Vertex, lanes: list[Lane]) -> Lane | None:
    """Return a lane that holds only the task's ancestors, or else an idle one."""
    idle: Lane | None = None
    for lane in lanes:
        if lane.reserved:
            continue
        if lane.position == lane.retired:
            idle = idle or lane
            continue
        for dep in vertex.deps:
            reached = dep.position if dep.lane is lane else dep.clock.get(lane, 0)
            if reached == lane.position:
                return lane
    return idle


def _of_relatives(vertex: Vertex, unfinished: list[Vertex], lanes: list[Lane]) -> list[Lane]:
    """Return the lanes that hold the task's family or dependencies, or are tied to those by waits.

    Only relatives are queued together, so all that one lane holds is related.
    """
    families = {dep.family for dep in vertex.deps}
    homes = {dep.lane for dep in unfinished}
    related = [lane for lane in lanes if lane.family in families or lane in homes]
    for known in related:  # It grows meanwhile.
        if len(related) == len(lanes):
            break
        for lane in lanes:
            if lane not in related and (_waits_for(lane, known) or _waits_for(known, lane)):
                related.append(lane)
    return related


def _soonest(lanes: list[Lane], deps: list[Vertex], ready: int) -> Lane | None:
    """Return the lane on which a task would start first, of those that have not fallen behind.

    A backlog alone misleads, since its tasks may have to wait for other lanes. `due` allows for
    that, but takes all tasks to be equally long, so it cannot see a stall.
    """
    if not lanes:
        return None

    def cost(lane: Lane) -> tuple[int, int, int]:
        # Of equals, leave the shortest gap, and then depend on the fewest other lanes.
        return max(lane.due, ready), -lane.due, sum([not is_implied(dep, lane) for dep in deps])

    limit = _BEHIND * min([lane.position - lane.retired for lane in lanes]) + _SLACK
    return min([lane for lane in lanes if lane.position - lane.retired <= limit], key=cost)


def _is_complete(dep: Vertex) -> bool:
    return dep.lane is None or dep.position <= dep.lane.retired


def _waits_for(lane: Lane, other: Lane) -> bool:
    return lane.clock.get(other, 0) > other.retired
