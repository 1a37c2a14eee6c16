"""What features add to a task's way in. Each is asked only if it has something to do.

call -> capture | mirrors -> planner -> Row -> mirrors -> consumers -> checks -> engine
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .._engine import Access, Future, Row
from .native import DeviceState, Planner, Scope

if TYPE_CHECKING:
    from .task import Task

#: Under `check=True`, puts the checks around a row's steps.
Checks = Callable[[Row, Scope], None]


class Recorder(Protocol):
    """Takes the calls inside a capture, in place of all that follows."""

    @property
    def places(self) -> Mapping[Future, int]: ...

    def call(
        self,
        planner: Planner,
        arguments: tuple[Any, ...],
        scope: Scope,
        name: str,
        after: tuple[Future, ...],
    ) -> Task[Any]: ...

    def empty(self, state: DeviceState, shape: tuple[int, ...], dtype: np.dtype[Any]) -> object:
        """Return an array that may share its memory with others of the capture."""


class Mirrors(Protocol):
    @property
    def kept_open(self) -> AbstractContextManager[object]:
        """Closing waits for whoever has this, so that several calls can go in whole."""

    def call(
        self,
        planner: Planner,
        arguments: tuple[Any, ...],
        scope: Scope,
        name: str,
        after: tuple[Future, ...],
        leaves: list[Any],
    ) -> Task[Any]:
        """Plan and submit a call, with device memory in place of the mirrors among its leaves."""

    def submit(self, row: Row, scope: Scope) -> Task[Any]:
        """Submit a row that touches mirrored memory under another name."""

    def settle(self, access: Access, priority: int) -> None:
        """Start bringing mirrored memory up to date, for a call that reads it itself."""

    def close(self) -> list[Future]:
        """Start the last write-backs, and return those that are unfinished."""

    def report_losses(self) -> None:
        """Once closed: report the write-backs that failed unseen, and log what a fault has cost."""
