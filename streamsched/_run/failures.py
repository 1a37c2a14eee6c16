"""Where a failure goes: to the tasks that it dooms, and in the end to the user.

A user's exception may be frozen, falsy or unfit for `==`, as dataclasses often are. So none is
compared, tested for truth or assigned to.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import traceback
import weakref
from collections import deque
from typing import Any, Final, cast

import numpy as np

from .._errors import DependencyError, TaskCancelledError
from .._plan.spoils import Spoil, Spoils
from .._plan.tracker import READS, WRITES, Access
from .node import Failure, Node

_MAX_UNSEEN: Final = 16
_MAX_TRACEBACKS: Final = 64
_SUSPENDS: Final = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_logger: Final = logging.getLogger("streamsched")


def failure_of(node: Node, error: BaseException) -> Failure:
    """Wrap a node's own error. Its frames lose their locals, which hold the task's arrays."""
    visited: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in visited:
        visited.add(id(link))
        for frame, _ in traceback.walk_tb(link.__traceback__):
            # Clearing would close a suspended one, such as an async task that caught the cause.
            if not frame.f_code.co_flags & _SUSPENDS:
                with contextlib.suppress(RuntimeError):  # It is still running.
                    frame.clear()
        link = link.__context__ if link.__cause__ is None else link.__cause__
    return Failure(node.name, error)


def error_of(node: Node, failure: Failure) -> BaseException:
    """Return what a node raises.

    Only a failure's own error is stored. One that its task held would, once raised, form a cycle
    with the waiter's frame and keep that frame's arrays allocated.
    """
    if node.at_fault:
        return (
            TaskCancelledError(f"{node.name} was withdrawn") if failure.withdrawn else failure.error
        )
    if failure.withdrawn:
        return TaskCancelledError(f"{node.name} did not run: {failure.name} was withdrawn")
    error = DependencyError(f"{node.name} did not run: {failure.name} failed: {failure.summary}")
    error.__cause__ = failure.error
    return error


def surely_dooms(culprit: Node, node: Node) -> bool:
    """Whether a node will fail with `culprit`, whatever becomes of its other dependencies."""
    if culprit in node.needs:
        return True
    for read in node.accesses:
        if read.mode & READS and not read.exempt and _writes(culprit, read):
            later = [cast(Node, dep) for dep in node.deps if dep.number > culprit.number]
            if not any(_writes(dep, read) for dep in later):
                return True
    return False


def _writes(node: Node, read: Access) -> bool:
    return any(access.mode & WRITES and access.overlaps(read) for access in node.accesses)


class Taint:
    """Keeps the trackers' spoiled bytes. The engine's lock guards it.

    A node consults them when all its dependencies are issued or finished. By then each earlier
    writer's fate is known and no later writer has moved, so it sees what a serial run would.
    """

    __slots__ = ("_expired", "_recent", "exists")

    def __init__(self) -> None:
        #: Whether any node has failed yet. Until then there is nothing to look up.
        self.exists = False
        self._expired: deque[tuple[Spoils, Spoil]] = deque()
        self._recent: deque[Failure] = deque()

    def cause(self, needs: tuple[Node, ...], accesses: tuple[Access, ...]) -> Failure | None:
        """Return the failure that dooms a reader, a real one sooner than a withdrawal."""
        self._forget_expired()
        causes = [need.failure for need in needs if need.failure is not None]
        for access in accesses:
            spoils = access.tracker.spoils
            if spoils is not None and access.mode & READS:
                causes += [spoil.cause[0] for spoil in spoils.within(access.region, access.exempt)]
        return min(causes, key=lambda cause: cause.withdrawn) if causes else None

    def mend(self, node: Node) -> None:
        for access in node.accesses:
            spoils = access.tracker.spoils
            if spoils is not None and access.mode & WRITES:
                spoils.clear(access.region)
                if spoils.is_empty():
                    access.tracker.spoils = None

    def spoil(self, node: Node, failure: Failure) -> None:
        self._forget_expired()
        for access in node.accesses:
            if access.mode & WRITES:
                spoils = access.tracker.spoils = access.tracker.spoils or Spoils()
                spoil = spoils.add(access.region, (failure, None))
                if access.owner is not None:
                    self._tie(spoils, spoil, failure, access.owner)

    def _tie(self, spoils: Spoils, spoil: Spoil, failure: Failure, owner: Any) -> None:
        """End a spoil with the memory's owner, since a new array may get the same address."""
        expired = self._expired
        spoil.cause = (
            failure,
            weakref.ref(_root(owner), lambda _: expired.append((spoils, spoil))),
        )
        # A traceback holds the frame that awaited, which may hold the owner, and so for ever.
        if not failure.withdrawn and failure not in self._recent:
            self._recent.append(failure)
            if len(self._recent) > _MAX_TRACEBACKS:
                oldest = self._recent.popleft()
                oldest.traceback = None
                oldest.error.with_traceback(None)

    def _forget_expired(self) -> None:
        while self._expired:
            spoils, spoil = self._expired.popleft()
            spoils.discard(spoil)
            spoil.cause = None


def _root(owner: Any) -> Any:
    """Return the array that a view rests on, even through `as_strided` or a memoryview."""
    root = owner
    while owner is not None:
        if isinstance(owner, np.ndarray):
            root = owner
        if isinstance(owner, memoryview):
            owner = owner.obj
        elif isinstance(owner, np.ndarray) or hasattr(owner, "__array_interface__"):
            owner = getattr(owner, "base", None)
        else:
            break
    return root


class Ledger:
    """The failures that nobody has seen. The engine's lock guards it."""

    __slots__ = ("_unseen",)

    def __init__(self) -> None:
        self._unseen: dict[Failure, None] = {}

    def add(self, failure: Failure) -> None:
        if failure.seen or failure.claimed or failure in self._unseen:
            return
        if len(self._unseen) < _MAX_UNSEEN:
            self._unseen[failure] = None
        else:
            self.log(failure, "and too many failures are waiting to be seen")

    def note(self, node: Node, failure: Failure, fatal: bool) -> None:
        """Decide who hears of a task's failure. A `fatal` one is never merely logged."""
        failure.claimed = failure.claimed or node.claims > 0
        if failure.claimed:
            self._unseen.pop(failure, None)
        elif node.abandoned and not fatal:
            self.log(failure, "after its waiter was cancelled")
        else:
            self.add(failure)

    def see(self, failure: Failure) -> None:
        failure.seen = True
        self._unseen.pop(failure, None)

    def log(self, failure: Failure, reason: str) -> None:
        if not failure.seen:
            self.see(failure)
            log_failure(failure, reason)

    def take(self) -> list[Failure]:
        failures = list(self._unseen)
        for failure in failures:
            self.see(failure)
        return failures


def log_failure(failure: Failure, reason: str) -> None:
    info = type(failure.error), failure.error, failure.error.__traceback__
    _logger.error("%s failed, %s", failure.name, reason, exc_info=info)


def report(failures: list[Failure], passing: BaseException | None = None) -> None:
    """Raise the first failure with notes on the rest, or note them all on a passing exception."""
    if not failures:
        return
    carrier = failures[0].error if passing is None else passing
    for failure in failures:
        if failure.error is not carrier:
            _add_note(carrier, f"Also, {failure.name} failed unseen: {failure.summary}")
    if passing is None:
        _add_note(carrier, f"From {failures[0].name}, which nobody awaited.")
        raise carrier.with_traceback(failures[0].traceback)


def _add_note(error: BaseException, note: str) -> None:
    vars(error).setdefault("__notes__", []).append(note)
