"""A unit of work in the DAG, and the stream that it may be issued on."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from types import TracebackType
from typing import Any, Final

from .._backends.commands import Launch
from .._plan.dag import COMPUTE, Lane, Vertex
from .._plan.tracker import Access

# Where a node's `work` runs.
#: `work(stream)` enqueues a few commands, under the engine's lock.
DEVICE: Final = 0
#: `work(lane)` enqueues anything, on a worker, while the lane is reserved.
RESERVING: Final = 1
#: `work()` runs once the dependencies are complete: on a worker if it has a quota, else at once.
HOST: Final = 2

# A node's states, in order.
PENDING: Final = 0
STARTED: Final = 1
RETIRED: Final = 2

_MAX_SUMMARY: Final = 500


class Failure:
    """The first cause, shared by all the tasks that it brings down."""

    __slots__ = ("claimed", "error", "name", "seen", "summary", "traceback", "withdrawn")

    def __init__(self, name: str, error: BaseException, withdrawn: bool = False) -> None:
        self.name = name
        self.error = error
        self.withdrawn = withdrawn
        self.seen = withdrawn
        #: Whether a waiter has been woken to see it.
        self.claimed = False
        #: As first raised. Raising from here each time keeps it from growing.
        self.traceback: TracebackType | None = error.__traceback__
        #: For the messages of its dependents, which may be many.
        try:
            self.summary = repr(error)[:_MAX_SUMMARY]
        except Exception:
            self.summary = type(error).__name__


class Node(Vertex):
    """One task, or a hidden piece of one. Once submitted, the engine's lock guards it.

    A node is `finished` when its outcome is known, and `RETIRED` when it has left the DAG. One
    that is withdrawn, or doomed by a dependency, finishes first and retires only after its own
    dependencies, so that its successors still follow those.
    """

    __slots__ = (
        "abandoned", "accesses", "at_fault", "blockers", "claims", "cleanup", "counted", "device",
        "event", "failure", "finished", "followers", "keep", "kind", "launch", "name", "nbytes",
        "needs", "opener", "parked", "patient", "pinned", "quota", "state", "timing", "value",
        "waiters", "watchers", "weight", "work",
    )  # fmt: skip

    def __init__(
        self, kind: int, name: str, accesses: tuple[Access, ...], device: int, route: int
    ) -> None:
        Vertex.__init__(self, route)
        self.kind = kind
        self.name = name
        self.accesses = accesses
        self.device = device
        self.launch: Launch | None = None
        self.work: Callable[..., Any] | None = None
        #: How many commands it enqueues.
        self.weight = 1
        self.pinned: StreamLane | None = None
        self.quota: Quota | None = None
        #: Whether it waits for its dependencies to complete, not just to be issued.
        self.patient = kind == HOST
        #: Dependencies whose failure is its own, whatever it reads.
        self.needs: tuple[Node, ...] = ()
        #: The hidden first half of a task in two halves.
        self.opener: Node | None = None
        #: Anything that must outlive the work.
        self.keep: object = None
        #: The memory that it borrows or keeps alive, for backpressure.
        self.nbytes = 0
        #: Called under the engine's lock when it retires.
        self.cleanup: Callable[[], None] | None = None
        #: Whether it is one of the user's tasks.
        self.counted = False

        self.state = PENDING
        self.blockers = 0
        #: Nodes that it blocks until it is released, and until it retires.
        self.followers: list[Node] | None = None
        self.watchers: list[Node] | None = None
        #: The queue in which it waits for a lane or a worker.
        self.parked: OrderedDict[Node, None] | None = None
        self.event: Any = None
        self.timing: Any = None

        self.finished = False
        self.value: Any = None
        self.failure: Failure | None = None
        #: Whether the failure is its own, not a dependency's.
        self.at_fault = False
        self.waiters: dict[Callable[[], None], None] | None = None
        #: How many waiters would raise its error, and whether one of them was cancelled.
        self.claims = 0
        self.abandoned = False


def host_node(
    name: str,
    work: Callable[[], Any] | None = None,
    quota: Quota | None = None,
    accesses: tuple[Access, ...] = (),
) -> Node:
    node = Node(HOST, name, accesses, 0, COMPUTE)
    node.work = work
    node.quota = quota
    return node


class Quota:
    """A limit on the workers that one sort of host work takes. The engine's lock guards it."""

    __slots__ = ("free", "parked", "traced")

    def __init__(self, workers: int, traced: bool = False) -> None:
        self.free = workers
        self.traced = traced
        self.parked: OrderedDict[Node, None] = OrderedDict()


class StreamLane(Lane):
    """A lane with its stream. The engine's lock guards it."""

    __slots__ = ("id", "last_pinned", "parked", "queue", "stream", "watched", "watching")

    def __init__(self, device: int, kind: str, stream: Any, id: int) -> None:
        Lane.__init__(self, device, kind)
        self.stream = stream
        self.id = id
        #: Issued nodes, oldest first.
        self.queue: deque[Node] = deque()
        #: Nodes that want this lane and wait for room on it.
        self.parked: OrderedDict[Node, None] = OrderedDict()
        self.last_pinned: Node | None = None
        #: Whether a worker sleeps on this lane's events.
        self.watching = False
        #: The event that it sleeps on, which must not be recorded again meanwhile.
        self.watched: Any = None
