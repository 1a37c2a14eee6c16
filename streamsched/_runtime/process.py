"""The engines that are running, and what a fork or the interpreter's exit does to them."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Final, Protocol

from .._engine import Engine, start_thread
from .stepper import Stepper


class Owner(Protocol):
    def find(self) -> object:
        """Return what holds the memory of its engine's tasks."""

    def at_exit(self) -> None: ...


#: Those that still hold something of a driver's. An abandoned one stays for good, with its memory.
running: Final[dict[Engine, Owner | None]] = {}


def start(engine: Engine, owner: Owner | None = None) -> threading.Thread:
    """Make an engine move by itself, and return the thread that polls it."""
    running[engine] = owner
    engine.backend.report_to(engine.threads.advance)
    attend = Stepper(engine).attend if engine.backend.stepped else engine.threads.attend
    engine.threads.workers.hire()
    return start_thread("progress", partial(_watch_over, engine, attend))


def stop_for_exit(engine: Engine) -> None:
    """After this no thread is inside the driver on its behalf, except to sleep or to hang."""
    engine.abandon("the interpreter is exiting", patience=1)


def _watch_over(engine: Engine, attend: Callable[[], None]) -> None:
    engine.threads.adopt()
    attend()


def _keep_for_ever() -> list[Owner]:
    """Keep the interpreter from freeing arrays that a device may still be writing."""
    owners = [owner for owner in list(running.values()) if owner is not None]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((list(running), [one.find() for one in owners])))
    return owners


@atexit.register
def _at_exit() -> None:
    try:
        for owner in _keep_for_ever():
            owner.at_exit()
    finally:
        for engine in list(running):
            stop_for_exit(engine)
        running.clear()


def _after_fork() -> None:
    _keep_for_ever()
    for engine in running:
        engine.after_fork()
    running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
