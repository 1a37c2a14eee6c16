"""Submitted work, singly and in groups."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any, Generic, TypeVar

from .._plan.tracker import FENCE, OBSERVE, Access, Tracker
from .._run.node import Node, host_node
from .._run.waiting import give_up, outcome, wait_for_all
from .context import Collector, Context, Scope, capture_of
from .stream import handle_of

T = TypeVar("T")


class Task(Generic[T]):
    """Work that runs whether or not anyone awaits it.

    Any number of async tasks may await it. Cancelling one of those stops its waiting, never the
    work.
    """

    __slots__ = ("__weakref__", "_context", "_node")

    def __init__(self, context: Context, node: Node) -> None:
        self._context = context
        self._node = node

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def elapsed(self) -> float | None:
        """Device seconds, once the task is done, if it was traced."""
        timing = self._node.timing
        return timing.elapsed if timing is not None and self._node.finished else None

    def done(self) -> bool:
        """Return whether the task has completed, failed or been withdrawn."""
        if not self._node.finished:
            self._context.engine.poll()
        return self._node.finished

    def result(self) -> T:
        """Return the result or raise the error. An unfinished task raises `RuntimeError`."""
        node = self._submitted()
        if not self.done():
            raise RuntimeError(f"{node.name} has not finished; await it")
        value: T = self._context.engine.outcome(node)
        return value

    def cancel(self) -> bool:
        """Withdraw the task if it has not been issued, and return whether this call did."""
        return self._context.engine.withdraw(self._submitted())

    async def handoff(self, stream: Any) -> None:
        """Return once another library's stream has been made to wait for this task.

        The task itself may still be running. If it will not run, its error is raised.
        """
        node, context = self._submitted(), self._context
        handle = handle_of(stream)
        context.require_usable()
        devices = context.devices_of(stream, node.device)
        issued = host_node(f"handoff of {node.name}")
        issued.needs = (node,)
        issued.patient = False
        context.engine.submit(issued)
        await wait_for_all(context.progress, [issued])
        if node.failure is not None:
            await self
        context.require_open()
        for device in devices:
            context.runtime.foreign.order(handle, device, [node])

    def __await__(self) -> Generator[Any, Any, T]:
        return outcome(self._context.progress, self._submitted()).__await__()

    def __repr__(self) -> str:
        node = self._node
        state = "pending" if node.counted else "captured"
        if node.finished:
            failure = node.failure
            state = "done" if failure is None else "withdrawn" if failure.withdrawn else "failed"
        return f"<Task {node.name!r}: {state}>"

    def _submitted(self) -> Node:
        if not self._node.counted:
            raise RuntimeError(f"{self.name} was captured, not run; await sched.replay(graph)")
        return self._node


class Group:
    """The tasks that one async task submitted inside `with sched.group()`."""

    __slots__ = ("_context", "_nodes")

    def __init__(self, context: Context, nodes: list[Node]) -> None:
        self._context = context
        self._nodes = nodes

    def __await__(self) -> Generator[Any, Any, None]:
        """Wait for all the tasks so far, then raise the first failure, or else withdrawal."""
        return self._wait().__await__()

    def __repr__(self) -> str:
        return f"<Group of {len(self._nodes)} tasks>"

    async def _wait(self) -> None:
        nodes = list(self._nodes)
        try:
            await wait_for_all(self._context.progress, nodes)
        except BaseException:
            give_up(self._context.progress, nodes)
            raise
        self._raise_first(nodes)

    def _raise_first(self, nodes: list[Node]) -> None:
        for withdrawn in (False, True):
            for node in nodes:
                if node.failure is not None and node.failure.withdrawn == withdrawn:
                    self._context.engine.outcome(node)


After = Task[Any] | Group | Iterable[Task[Any] | Group] | None


def withdraw_all(context: Context, nodes: Iterable[Node]) -> None:
    with context.engine.lock:
        # Newest first, or one's withdrawal would let the next be issued.
        for node in reversed([node for node in nodes if node.counted]):
            context.engine.withdraw(node)


def needs_of(context: Context, scope: Scope, after: Any) -> tuple[Node, ...]:
    """Check an `after=` argument, and return its nodes."""
    if after is None:
        return ()
    if isinstance(after, Task | Group | str) or not isinstance(after, Iterable):
        after = [after]
    nodes: list[Node] = []
    for item in after:
        if not isinstance(item, Task | Group):
            raise TypeError(f"after= takes tasks and groups, not {type(item).__name__}")
        if item._context is not context:
            raise ValueError("after= names a task of another scheduler; await it first")
        nodes += [item._node] if isinstance(item, Task) else item._nodes
    capture = capture_of(scope)
    for node in nodes:
        if capture is None and not node.counted:
            raise ValueError(f"after= names {node.name}, which was captured, not run")
        if capture is not None and node not in reversed(capture.nodes):
            raise ValueError(
                f"after= names {node.name}, which is not of this capture; pass it to replay"
            )
    return tuple(nodes)


def record(capture: Collector, node: Node, needs: tuple[Node, ...], keep: object) -> None:
    """Add a node to a capture. A graph is planned from accesses, so `after=` becomes one."""
    for need in needs:
        token = Tracker()
        need.accesses += (Access(token, token.whole, FENCE),)
        node.accesses += (Access(token, token.whole, OBSERVE),)
    capture.nodes.append(node)
    capture.keep.append(keep)


def name_of(name: object, default: str) -> str:
    if name is None:
        return default
    if not isinstance(name, str):
        raise TypeError(f"name= takes a string, not {type(name).__name__}")
    return name
