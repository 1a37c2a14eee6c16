"""A task's arrays, and the function that a worker is in."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from .._engine import RegionSet
from .._memory import View
from .._runtime import Runtime, Stream


class Operand(NamedTuple):
    """An array that a task touches."""

    view: View
    mode: int
    #: For messages, as text such as `argument 2`.
    label: object


@dataclass(eq=False, slots=True)
class Running:
    """The user's function that a worker is in."""

    runtime: Runtime
    device: int
    operands: Sequence[Operand]
    #: `None` unless its dependencies are only ordered before this stream, not complete.
    stream: Stream | None
    #: The stream on which its results will be used, if that is known.
    caller: Stream | None
    #: What its exports need until the task ends.
    keep: list[object]
    #: What `_calls` has of it.
    call: Any
    _index: RegionSet[Operand] | None = None

    def overlapping(self, view: View) -> list[Operand]:
        if self._index is None:
            self._index = RegionSet()
            for one in self.operands:
                for access in one.view.accesses(one.mode):
                    self._index.add(one, access)
        return self._index.overlapping(view.access()) if view.nbytes else []


class _Inside(threading.local):
    running: Running | None = None


inside: Final = _Inside()
