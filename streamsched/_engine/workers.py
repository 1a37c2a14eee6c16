"""Daemon threads for anything that may block."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from .step import ANY_STREAM

if TYPE_CHECKING:
    from .native import Threads


def start_thread(role: str, target: Callable[[], object]) -> threading.Thread:
    outcome: SimpleQueue[BaseException | None] = SimpleQueue()
    thread = start_thread_soon(role, target, outcome.put)
    if (error := outcome.get()) is not None:
        raise error
    return thread


def start_thread_soon(
    role: str, target: Callable[[], object], tell: Callable[[BaseException | None], object]
) -> threading.Thread:
    """Finalizers may call this. `tell` hears whether the thread has started, or why not.

    `Thread.start` survives neither Ctrl-C nor a finalizer, so a bare thread calls it. That will not
    do for `target`: once it joins or logs, `threading` lists it for good.
    """
    thread = threading.Thread(target=target, name=f"streamsched-{role}", daemon=True)

    def start() -> None:
        try:
            thread.start()
        except BaseException as error:
            tell(error)
        else:
            tell(None)

    _thread.start_new_thread(start, ())
    return thread


class Workers:
    """The threads that run an engine's functions. Any thread may call it."""

    def __init__(self, calls: Threads) -> None:
        self._calls = calls
        self._threads: set[threading.Thread] = set()

    def hire(self, stream: int = ANY_STREAM) -> None:
        role = "worker" if stream == ANY_STREAM else "stream"
        thread = start_thread(role, partial(self._calls.serve, stream))
        self._threads.difference_update([one for one in self._threads.copy() if not one.is_alive()])
        self._threads.add(thread)

    def join(self) -> None:
        while self._threads:
            self._threads.pop().join()


class SerialWorker:
    """One lasting thread, which runs jobs in order. Finalizers may call `put`."""

    def __init__(self, report: Callable[[Exception], None]) -> None:
        self._report = report
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._closed = False
        self._thread: threading.Thread | None = None

    def start(self, role: str) -> None:
        self._thread = start_thread(role, self._serve)

    def put(self, job: Callable[[], object]) -> None:
        if not self._closed:
            self._jobs.put(job)

    def close(self) -> None:
        """Finish the jobs, and drop later ones."""
        self._closed = True
        self._jobs.put(None)
        if self._thread is not None:
            self._thread.join()

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except Exception as error:
                self._report(error)
            del job
