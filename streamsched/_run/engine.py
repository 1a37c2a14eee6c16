"""The DAG's state machine: every node goes from submission to retirement through here."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any, Final, cast

from .._backends.base import Backend
from .._errors import TaskCancelledError
from .._plan.dag import COMPUTE, NO_CLOCK, Vertex
from .._plan.placement import Placement
from .failures import failure_of, surely_dooms
from .issuer import has_room
from .node import (
    DEVICE,
    HOST,
    PENDING,
    RETIRED,
    STARTED,
    Failure,
    Node,
    Quota,
    StreamLane,
)
from .outcomes import Outcomes
from .views import View
from .workers import SerialWorker

_NO_DEPS: Final[list[Vertex]] = []


class Engine(Outcomes):
    """Runs nodes in an order equal to program order.

    `lock` guards the engine, its nodes, lanes and trackers. Any thread may call the public
    methods, and does whatever work its call sets free, so no dispatcher has to win the GIL first.
    Nothing waits for the device or runs a user's function under the lock.
    """

    def __init__(self, backend: Backend) -> None:
        Outcomes.__init__(self, backend)
        self._placements: list[Placement] = []
        #: For each device, the nodes that wait for any compute lane.
        self._parked: list[OrderedDict[Node, None]] = []
        #: Work lists, which are empty whenever the lock is free. They stand in for recursion.
        self._ready: deque[Node] = deque()
        self._eased: list[StreamLane] = []
        #: Whether the lanes may have moved since the last poll.
        self._stale = False
        #: One lasting thread for each lane's functions: cuBLAS keeps a workspace for each pair of
        #: thread and stream, and torch.compile keeps state for each thread.
        self._enqueuers: dict[StreamLane, SerialWorker] = {}

    def attach(self, placements: list[Placement]) -> None:
        self._placements = placements
        self._parked = [OrderedDict() for _ in placements]

    def submit(self, node: Node) -> None:
        with self.lock:
            if self.death is not None:
                raise self.seen(self.death)
            try:
                self._add(node)
                # Most often the node is on its stream by now, and nothing else is afoot.
                unissued = len(self.live) - self.issuer.in_flight
                if unissued or self._eased or self.waiting or not self.attended:
                    self._drain()
            except BaseException:
                self._tear()
                raise

    def poll(self) -> bool:
        """Retire what has completed, and return whether anything had."""
        with self.lock:
            try:
                moved = self._poll()
                self._drain()
            except BaseException:
                self._tear()
                raise
        return moved

    def withdraw(self, node: Node) -> bool:
        """Cancel a node that has not been issued, and return whether it was."""
        with self.lock:
            opener = node.opener
            if node.finished or node.state != PENDING:
                return False
            if opener is not None and opener.kind == DEVICE and opener.state != PENDING:
                return False
            node.at_fault = True
            failure = Failure(node.name, TaskCancelledError(), True)
            try:
                self._doom(node, failure)
                if opener is not None and opener.state == PENDING and not opener.finished:
                    self._doom(opener, failure)
                self._drain()
            except BaseException:
                self._tear()
                raise
            return True

    def borrow(self, lane: StreamLane) -> None:
        """Keep nodes off a lane until `give_back`."""
        with self.lock:
            lane.reserved += 1

    def give_back(self, lane: StreamLane, first: Node | None = None) -> None:
        """End a `borrow`, and submit a node pinned to the lane before any other can take it."""
        with self.lock:
            lane.reserved -= 1
            self._eased.append(lane)
            if first is None:
                self.poll()
            else:
                self.submit(first)

    def dismiss_enqueuers(self, wait: bool) -> None:
        """Once no node is live: end the lanes' threads."""
        for worker in list(self._enqueuers.values()):
            worker.close(wait)

    def writers(self, view: View) -> list[Node]:
        """Return the nodes that may yet write a view."""
        with self.lock:
            if view.region is None or not view.tracker.writers(view.region):
                return []
            self.poll()
            return cast("list[Node]", view.tracker.writers(view.region))

    # From submission to issue

    def _add(self, node: Node) -> None:
        self.activity += 1
        node.number = node.family = self.activity
        self.live[node] = None
        if node.counted:
            self.submitted += 1
            self.pending += 1
        self.held_bytes += node.nbytes
        for access in node.accesses:
            access.tracker.add(node, access)
        if node.needs:
            for need in node.needs:
                if need.state != RETIRED:
                    node.follow(need)
        if node.pinned is not None:
            if node.pinned.last_pinned is not None:
                node.follow(node.pinned.last_pinned)
            node.pinned.last_pinned = node
        culprit: Node | None = None
        for dep in node.deps:
            # What is complete before a node starts is no reason to queue it anywhere.
            if dep.family < node.family and not node.patient:
                node.family = dep.family
            if not dep.released:
                blocker = cast(Node, dep)
                node.blockers += 1
                if blocker.followers is None:
                    blocker.followers = []
                blocker.followers.append(node)
                if culprit is None and blocker.failure is not None and surely_dooms(blocker, node):
                    culprit = blocker
        self._stale = True
        if not node.blockers:
            self._advance(node)
        elif self.taint.exists:
            failure = self.taint.cause(node.needs, ()) if culprit is None else culprit.failure
            if failure is not None:
                self._doom(node, failure)

    def _drain(self) -> None:
        while self.death is None:
            # Parked nodes go first: they have waited longer.
            if self._eased:
                self._unpark(self._eased[-1])
            elif self._ready:
                self._advance(self._ready.popleft())
            else:
                urgent = self.is_urgent()
                if (urgent or not self.attended) and self.issuer.busy:
                    self.notice(urgent)
                return

    def _advance(self, node: Node) -> None:
        """Take a node that nothing blocks as far as it can go."""
        if self.taint.exists and node.failure is None:
            failure = self.taint.cause(node.needs, node.accesses)
            if failure is None:
                self.taint.mend(node)
            else:
                self._doom(node, failure)
        if node.patient and self._await_completion(node):
            return
        if node.failure is not None:
            self._retire(node)
        elif node.kind == HOST:
            self._start_on_host(node)
        else:
            self._place(node)

    def _await_completion(self, node: Node) -> bool:
        """Block a node until its dependencies retire. Return whether any has not yet."""
        for vertex in node.deps:
            dep = cast(Node, vertex)
            if dep.state != RETIRED:
                node.blockers += 1
                if dep.watchers is None:
                    dep.watchers = []
                dep.watchers.append(node)
        return node.blockers > 0

    def _place(self, node: Node) -> None:
        lane = node.pinned or self._placements[node.device].choose(node)
        if isinstance(lane, StreamLane) and has_room(lane):
            self._issue(node, lane)
        elif self._stale:
            self._poll()
            self._ready.append(node)
        else:
            lane = lane or self._placements[node.device].share(node)
            if not isinstance(lane, StreamLane):
                # A lane that frees should go to a node that can start on it.
                if not self._await_completion(node):
                    assert node.route == COMPUTE, "a copy that can start always has a lane"
                    self._park(node, self._parked[node.device])
            elif has_room(lane):
                self._issue(node, lane)
            else:
                self._park(node, lane.parked)

    def _park(self, node: Node, queue: OrderedDict[Node, None]) -> None:
        queue[node] = None
        node.parked = queue

    def _unpark(self, lane: StreamLane) -> None:
        """Advance one node that waited for what a lane now has, or else cross the lane off."""
        computes = lane.kind == "compute"
        strangers = self._parked[lane.device] if computes else None
        if computes and not strangers and has_room(lane) and self._take_backlog(lane):
            return
        if lane.parked and has_room(lane):
            self._advance(_unqueue(lane.parked))
        elif strangers and lane.is_idle():
            self._advance(_unqueue(strangers))
        else:
            self._eased.pop()

    def _take_backlog(self, lane: StreamLane) -> bool:
        """Issue a node that waits only for room on this lane, else on one that may be stalled."""
        placement = self._placements[lane.device]
        for other in [lane] if lane.parked else placement.compute:
            queue = cast(StreamLane, other).parked
            if queue:
                node = next(iter(queue))
                if node.pinned is None and placement.may_take(lane, node):
                    self._issue(_unqueue(queue), lane)
                    return True
        return False

    def _issue(self, node: Node, lane: StreamLane) -> None:
        try:
            if node.kind != DEVICE:
                self._reserve(node, lane)
                return
            refusal = self.issuer.issue(node, lane)
        except Exception as error:
            self.lose(error)
            return
        if refusal is None and node.followers is None:
            node.deps = _NO_DEPS
            node.launch = None
            node.released = True
        else:
            self._issued(node, refusal)

    def _issued(self, node: Node, error: BaseException | None) -> None:
        node.deps = _NO_DEPS
        node.launch = None
        if error is None:
            self._release(node)
        else:
            self._fail(node, error)

    def _release(self, node: Node) -> None:
        node.released = True
        if node.followers is not None:
            self._unblock(node.followers)
            node.followers = None

    def _unblock(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.blockers -= 1
            if not node.blockers:
                self._ready.append(node)

    # Work on other threads

    def _guarded(self, job: Callable[..., None], *args: Any) -> None:
        """Nobody could catch a worker's own error, and its node would never end."""
        try:
            job(*args)
        except BaseException:
            self._tear()
            raise

    def _reserve(self, node: Node, lane: StreamLane) -> None:
        node.state = STARTED
        with self.backend.bound(lane.device):
            self.issuer.prepare(node, lane)
        lane.reserved += 1
        self.working += 1
        if lane not in self._enqueuers:
            self._enqueuers[lane] = SerialWorker("stream", self.adopt_thread, self.lose)
        self._enqueuers[lane].put(partial(self._guarded, self._enqueue_on_worker, node, lane))

    def _enqueue_on_worker(self, node: Node, lane: StreamLane) -> None:
        try:
            with self.backend.bound(lane.device):
                value, error = _attempt(node, lane)
                # The function may have filled the stream's queue, so this too can block.
                node.event = self.backend.record(lane.stream, node.timing is not None)
        except Exception as cause:
            self.lose(cause)
            return
        with self.lock:
            self.working -= 1
            if self.death is None:
                lane.reserved -= 1
                node.value = value
                self.issuer.commit(node, lane)
                self._eased.append(lane)
                self._issued(node, error)
                self._drain()

    def _start_on_host(self, node: Node) -> None:
        quota = node.quota
        if quota is None:
            self._end_on_host(node, *_attempt(node))
        elif quota.free:
            quota.free -= 1
            node.state = STARTED
            self.working += 1
            self.workers.submit(partial(self._guarded, self._run_on_worker, node, quota))
        else:
            self._park(node, quota.parked)

    def _run_on_worker(self, node: Node, quota: Quota) -> None:
        started = self.backend.now()
        value, error = _attempt(node)
        with self.lock:
            self.working -= 1
            quota.free += 1
            if self.death is None:
                if self.issuer.tracer.active:
                    self.issuer.tracer.end_on_host(node, started, quota.traced)
                if quota.parked:
                    self._ready.append(_unqueue(quota.parked))
                self._end_on_host(node, value, error)
                self._drain()

    def _end_on_host(self, node: Node, value: Any, error: BaseException | None) -> None:
        if value is not None:  # A download's value is there from the start.
            node.value = value
        if error is not None:
            self._fail(node, error)
        self._retire(node)

    # From completion to retirement

    def _poll(self) -> bool:
        self._stale = False
        before = self.issuer.in_flight
        try:
            for lane in list(self.issuer.busy):
                if lane.queue:
                    self._complete(lane, self.issuer.completed_position(lane))
        except Exception as error:
            self.lose(error)
        return self.issuer.in_flight != before

    def _complete(self, lane: StreamLane, position: int) -> None:
        if lane.retired >= position:
            return
        clock = NO_CLOCK
        while lane.retired < position:
            # Ancestors retire first, so that no task is seen to end before one that it follows.
            if lane.queue[0].clock is not clock:
                clock = lane.queue[0].clock
                for other, reached in clock.items():
                    self._complete(cast(StreamLane, other), reached)
            self._retire(self.issuer.pop(lane))
        self._eased.append(lane)

    def _retire(self, node: Node) -> None:
        node.state = RETIRED
        if node.failure is not None:
            self.taint.spoil(node, node.failure)
        for access in node.accesses:
            access.tracker.remove(node, access)
        if node.cleanup is not None:
            node.cleanup()
        if node.opener is not None and node.opener.kind == DEVICE:
            node.timing = node.opener.timing
        if node.pinned is not None and node.pinned.last_pinned is node:
            node.pinned.last_pinned = None
        self.held_bytes -= node.nbytes
        node.accesses = node.needs = ()
        node.deps = _NO_DEPS
        node.launch = node.work = node.keep = node.cleanup = node.opener = None
        if not node.finished:
            self._settle(node)
        # No sooner: after an interrupt, only live nodes are brought to an end.
        self.live.pop(node, None)
        if not node.released:
            self._release(node)
        if node.watchers is not None:
            self._unblock(node.watchers)
            node.watchers = None
        if self._relief is not None:
            self._relieve()

    # Failure

    def _fail(self, node: Node, error: BaseException) -> None:
        """Note a started node's own error, which comes out when it retires."""
        self.taint.exists = True
        death = self.death
        node.value = None
        node.at_fault = True
        node.failure = death if death and error is death.error else failure_of(node, error)

    def _doom(self, first: Node, failure: Failure) -> None:
        """Finish a node that will not run, and at once all that are sure to share its fate."""
        self.taint.exists = True
        first.failure = failure
        doomed = [first]
        while doomed:
            node = doomed.pop()
            if node.opener is not None and node.opener.failure is failure:
                node.at_fault = node.at_fault or node.opener.at_fault
            node.patient = True
            node.launch = node.work = node.keep = node.value = None
            self._settle(node)
            if node.parked is not None:
                del node.parked[node]
                node.parked = None
                self._ready.append(node)
            for follower in node.followers or []:
                if follower.failure is None and surely_dooms(node, follower):
                    follower.failure = failure
                    doomed.append(follower)
        self._relieve()


def _unqueue(queue: OrderedDict[Node, None]) -> Node:
    node = queue.popitem(False)[0]
    node.parked = None
    return node


def _attempt(node: Node, *args: Any) -> tuple[Any, BaseException | None]:
    try:
        return _call(node, args), None
    except BaseException as error:
        # This frame is still running when the others are cleared, so it must not be among them.
        return None, error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)


def _call(node: Node, args: tuple[Any, ...]) -> Any:
    return None if node.work is None else node.work(*args)
