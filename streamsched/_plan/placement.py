"""Which stream a task goes on."""

from __future__ import annotations

from .dag import COMPUTE, DOWNLOAD, UPLOAD, Lane, Vertex
from .edges import is_implied


class Placement:
    """The lanes of one device, and the rule that shares them out.

    A kernel or a fill takes a compute lane. The upload and the download lane take only copies
    that can start at once, so nothing on them is ever stalled. A copy that has to wait follows its
    predecessor, or takes a spare lane.
    """

    __slots__ = ("compute", "device", "download", "spare", "upload")

    def __init__(self, compute: list[Lane], upload: Lane, download: Lane, spare: list[Lane]):
        self.device = upload.device
        self.compute = compute
        self.upload = upload
        self.download = download
        self.spare = spare

    def choose(self, vertex: Vertex) -> Lane | None:
        """Return a lane on which the task waits for nothing unrelated, if there is one.

        Each of its dependencies is on a lane, or is finished.
        """
        if vertex.route == COMPUTE:
            return self._follow(vertex) or _free(vertex, self.compute)
        direct = self.upload if vertex.route == UPLOAD else self.download
        ready = all(is_implied(dep, direct) for dep in vertex.deps)
        if ready and vertex.route in (UPLOAD, DOWNLOAD):
            return direct
        lane = self._follow(vertex) or _free(vertex, self.spare)
        return direct if lane is None and ready else lane

    def share(self, vertex: Vertex) -> Lane | None:
        """For a task that `choose` had no lane for: the least loaded lane of its relatives.

        Behind a stranger it could wait for long while another lane falls idle, so `None` means
        that it had better stay on the host.
        """
        if vertex.route != COMPUTE:
            return None
        if len(self.compute) == 1:
            return self.compute[0]
        families = {dep.family for dep in vertex.deps}
        best: Lane | None = None
        for lane in self.compute:
            if lane.family not in families or lane.reserved:
                continue
            if best is None or lane.position - lane.retired < best.position - best.retired:
                best = lane
        return best

    def idle(self) -> Lane | None:
        for lane in self.compute:
            if lane.is_idle():
                return lane
        return None

    def _follow(self, vertex: Vertex) -> Lane | None:
        """Return the compute lane that ends in the newest of the task's dependencies."""
        best: Lane | None = None
        newest = 0
        for dep in vertex.deps:
            lane = dep.lane
            if (
                lane is not None
                and lane.position == dep.position
                and dep.number > newest
                and lane.kind == "compute"
                and lane.device == self.device
                and not lane.reserved
            ):
                best = lane
                newest = dep.number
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
