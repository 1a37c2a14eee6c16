"""How a failure reaches the user.

A user's exception may be frozen, falsy or unfit for `==`, as dataclasses often are. So none is
compared, tested for truth or assigned to.
"""

from __future__ import annotations

import contextlib
import ctypes
import logging
import traceback
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Final

from .._errors import DependencyError, DeviceLostError, TaskCancelledError

if TYPE_CHECKING:
    from .native import Failure

_MAX_SUSPECTS: Final = 32

_logger: Final = logging.getLogger("streamsched")


def clear_frames(error: BaseException) -> None:
    """Drop the locals of an error's frames that have ended, and of their callers that have."""
    visited: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in visited:
        visited.add(id(link))
        for first, _ in traceback.walk_tb(link.__traceback__):
            frame: FrameType | None = first
            while frame is not None and id(frame) not in visited and _clear(frame):
                visited.add(id(frame))
                frame = frame.f_back
        link = link.__context__ if link.__cause__ is None else link.__cause__


_generator_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyFrame_GetGenerator", ctypes.pythonapi)
)
#: NULL, or in Python 3.15 the address of `None`.
_NO_GENERATOR: Final = (None, id(None))
_drop = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("Py_DecRef", ctypes.pythonapi))


def _clear(frame: FrameType) -> bool:
    # Clearing would close a suspended one, such as an async task that caught the error.
    if (generator := _generator_of(frame)) not in _NO_GENERATOR:
        _drop(generator)
        return False
    with contextlib.suppress(RuntimeError):  # It is still running.
        frame.clear()
        return True
    return False


def error_of(name: str, failure: Failure, at_fault: bool) -> BaseException:
    """Return what a task raises.

    Only a failure's own error is stored. One that its task held would, once raised, form a cycle
    with the waiter's frame and keep that frame's arrays allocated.
    """
    if at_fault:
        return TaskCancelledError(f"{name} was withdrawn") if failure.withdrawn else failure.error
    if failure.withdrawn:
        return TaskCancelledError(f"{name} did not run: {failure.name} was withdrawn")
    error = DependencyError(f"{name} did not run: {failure.name} failed: {failure.summary}")
    error.__cause__ = failure.error
    return error


def lost_device(make_cause: Callable[[], BaseException], suspects: list[str]) -> DeviceLostError:
    cause = make_cause()
    names = ", ".join(suspects[:_MAX_SUSPECTS]) or "none"
    more = " and more" if len(suspects) > _MAX_SUSPECTS else ""
    fault = DeviceLostError(f"{cause}; tasks in flight: {names}{more}")
    fault.suspects = tuple(suspects)
    fault.__cause__ = cause
    return fault


def log_failure(failure: Failure, reason: str) -> None:
    info = type(failure.error), failure.error, failure.error.__traceback__
    _logger.error("%s failed, %s", failure.name, reason, exc_info=info)


def carrier(failures: list[Failure], passing: BaseException | None = None) -> BaseException | None:
    """Return a passing exception, or else the first failure's, with a note on each other."""
    if not failures:
        return passing
    error = failures[0].error if passing is None else passing
    for failure in failures:
        if failure.error is not error:
            _add_note(error, f"Also, {failure.name} failed unseen: {failure.summary}")
    if passing is None:
        _add_note(error, f"From {failures[0].name}, which nobody awaited.")
        error.with_traceback(failures[0].traceback)
    return error


def _add_note(error: BaseException, note: str) -> None:
    vars(error).setdefault("__notes__", []).append(note)
