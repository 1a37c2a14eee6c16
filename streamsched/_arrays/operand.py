"""A task's arrays, and the function that a worker is in."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Final, NamedTuple

from .._memory import View
from .._runtime import Runtime


class Operand(NamedTuple):
    """An array that a task touches."""

    view: View
    mode: int
    #: For messages, as text such as `argument 2`.
    label: object


class Running(NamedTuple):
    """The user's function that a worker is in."""

    runtime: Runtime
    operands: Sequence[Operand]
    #: `None` unless its dependencies are only ordered before this stream, not complete.
    stream: int | None
    #: What its exports need until the task ends.
    keep: list[object]


class _Inside(threading.local):
    running: Running | None = None


inside: Final = _Inside()
