"""Keeps the failures that have poisoned memory from keeping memory allocated."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from .reports import clear_frames

if TYPE_CHECKING:
    from .native import Access, Failure, Payload

_MAX_TRACEBACKS: Final = 64


class Poisons:
    """Poison holds its failure, whose traceback holds the frames that awaited it, and so arrays.

    That circle runs through C++, where the collector cannot see it. Any thread may call this.
    """

    def __init__(self, causes: dict[int, Failure], expired: list[tuple[Access, int]]) -> None:
        self._causes = causes
        self._expired = expired
        self._ties: dict[int, list[weakref.ref[Any]]] = {}
        self.recent: dict[int, Failure] = {}

    def note(self, cause: int, task: int, payload: Payload) -> None:
        """Take note of a failed task that has left the graph."""
        failure = self._causes.get(cause)
        if failure is None:
            return
        for access in payload.accesses():
            if access.owner is not None and access.writes and access.is_by_address:
                self._ties.setdefault(cause, []).append(self._tie(access, task))
        if not failure.withdrawn:
            self.recent[cause] = failure
            for old in list(self.recent)[:-_MAX_TRACEBACKS]:
                if (oldest := self.recent.pop(old, None)) is not None:
                    oldest.error.with_traceback(None)
                    oldest.traceback = None

    def forget(self, cause: int) -> None:
        self._ties.pop(cause, None)
        self.recent.pop(cause, None)

    def release_frames(self) -> None:
        """Drop the locals of the frames that have ended."""
        for failure in list(self.recent.values()):
            clear_frames(failure.error)

    def clear(self) -> None:
        for store in (self._causes, self._ties, self.recent):
            store.clear()

    def _tie(self, access: Access, task: int) -> weakref.ref[Any]:
        """End some poison with the memory's owner."""
        expired, entry = self._expired, (access.without_owner(), task)
        return weakref.ref(_root(access.owner), lambda _: expired.append(entry))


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
