"""Waiting with no event loop."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable
from typing import TypeVar

from ._calls import values
from ._runtime import run_blocking, running_loop

T = TypeVar("T")


def block(awaitable: Awaitable[T], timeout: float | None = None) -> T:
    """Wait on this thread for a task, a group or one of a scheduler's coroutines.

    A `TimeoutError` or Ctrl-C stops the waiting, and never the work.
    """
    if not isinstance(awaitable, Awaitable):
        kind = type(awaitable).__name__
        raise TypeError(f"block takes a task, a group or a coroutine, not {kind}")
    try:
        if running_loop():
            raise RuntimeError("block would stop this thread's event loop; use await instead")
        seconds = values.seconds("timeout", timeout)
    except Exception:
        if inspect.iscoroutine(awaitable):
            awaitable.close()  # Or it would also warn that it was never awaited.
        raise
    return run_blocking(awaitable, seconds)
