"""Submitted work, singly and in groups."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._engine import Engine, Future, Priority, Step, Work
from .diagnosis import explain
from .native import Collector, await_task, wait, wait_for_all
from .stream import handle_of

if TYPE_CHECKING:
    from .runtime import Runtime

T = TypeVar("T")


class Task(Future, Generic[T]):
    """Work that runs whether or not anyone awaits it.

    Any number of async tasks may await it. Cancelling one of those stops its waiting, never the
    work.
    """

    __slots__ = ()

    _runtime: Runtime

    @property
    def name(self) -> str:
        return self._name

    @property
    def elapsed(self) -> float | None:
        """Device seconds, once the task is done, if it was traced."""
        return self._elapsed

    def done(self) -> bool:
        """Return whether the task has completed, failed or been withdrawn."""
        if not self._finished:
            self._runtime.engine.poll()
        return self._finished

    def result(self) -> T:
        """Return the result or raise the error. An unfinished task raises `RuntimeError`."""
        engine = self._engine()
        if not self.done():
            raise RuntimeError(f"{self._name} has not finished; await it")
        value: T = engine.outcome(self)
        return value

    def exception(self) -> BaseException | None:
        """Return the error that `result` would raise; `None` if it succeeded or has not ended."""
        engine = self._engine()
        return engine.failures.error_of(self) if self.done() else None

    def explain(self) -> str:
        """Say what it waits for and over which bytes, down to the task at the root."""
        return explain(self)

    def cancel(self) -> bool:
        """Withdraw the task if it has not been issued, and return whether this call did."""
        return self._engine().cancel([self]) > 0

    async def handoff(self, stream: Any) -> None:
        """Return once another library's stream has been made to wait for this task.

        The task itself may still be running. If it will not run, its error is raised.
        """
        engine, runtime = self._engine(), self._runtime
        handle = handle_of(stream)
        runtime.require_usable()
        devices = runtime.devices_of(stream, self._device)
        issued = engine.submit(
            f"handoff of {self._name}", [Step(Work.SIGNAL)], [self], Priority.LOW
        )
        await wait(engine, issued)
        if issued._failure is not None:
            await self
        runtime.require_open()
        # What is finished needs no edge, and so may be used in a capture.
        for device in () if self._finished else devices:
            engine.streams.handoff(self, device, runtime.external.stream(handle, device))

    __await__ = await_task

    def __repr__(self) -> str:
        state = "pending" if self._counted else "captured"
        if self._finished:
            failure = self._failure
            state = "done" if failure is None else "withdrawn" if failure.withdrawn else "failed"
        return f"<Task {self._name!r}: {state}>"

    def _engine(self) -> Engine:
        if not self._counted:
            raise RuntimeError(f"{self._name} was captured, not run; await sched.replay(graph)")
        return self._runtime.engine


class Group:
    """The tasks that were submitted inside `with sched.group()`."""

    __slots__ = ("_join", "_members", "_runtime")

    def __init__(self, runtime: Runtime, members: Collector) -> None:
        self._runtime = runtime
        self._members = members
        self._join: Future | None = None

    def __await__(self) -> Generator[Any, Any, None]:
        """Wait for all the tasks so far, then raise the first failure, or else withdrawal."""
        return self._wait().__await__()

    def __repr__(self) -> str:
        return f"<Group of {self._members.count} tasks>"

    async def _wait(self) -> None:
        engine, futures = self._runtime.engine, self._members.futures()
        try:
            await wait_for_all(engine, futures)
        except BaseException:
            engine.failures.give_up(futures)
            raise
        raise_first(engine, futures)

    def _as_one(self) -> Future:
        """Return a future that stands for the tasks so far, so that n followers cost n edges."""
        last = self._join
        fresh = self._members.futures(0 if last is None else last._number)
        if last is None or fresh:
            after = fresh if last is None else [last, *fresh]
            join, low = [Step(Work.JOIN)], Priority.LOW  # To wait for them is not to hurry them.
            last = self._join = self._runtime.engine.submit("a group", join, after, low)
        return last


After = Task[Any] | Group | Iterable[Task[Any] | Group] | None


def raise_first(engine: Engine, futures: Sequence[Future]) -> None:
    for withdrawn in (False, True):
        for future in futures:
            if future._failure is not None and future._failure.withdrawn == withdrawn:
                engine.outcome(future)


def futures_of(runtime: Runtime, after: Any) -> tuple[Future, ...]:
    """Check an `after=` argument, and return its futures."""
    if after is None:
        return ()
    if isinstance(after, Task | Group | str) or not isinstance(after, Iterable):
        after = [after]
    capture = runtime.scope.capture
    futures: list[Future] = []
    for item in after:
        if not isinstance(item, Task | Group):
            raise TypeError(f"after= takes tasks and groups, not {type(item).__name__}")
        if item._runtime is not runtime:
            raise ValueError("after= names a task of another scheduler; await it first")
        if isinstance(item, Group):
            if not item._members.count:
                continue
            future = item._as_one()
        elif capture is None and not item._counted:
            raise ValueError(f"after= names {item.name}, which was captured, not run")
        else:
            future = item
        if capture is not None and future not in capture.places:
            raise ValueError(
                f"after= names {future._name}, which is not of this capture; pass it to replay"
            )
        futures.append(future)
    return tuple(futures)
