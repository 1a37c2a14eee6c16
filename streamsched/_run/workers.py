"""Daemon threads for anything that may block."""

from __future__ import annotations

import _thread
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Final

_IDLE_SECONDS: Final = 2.0


def start_thread(role: str, target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"streamsched-{role}", daemon=True)
    thread.start()
    return thread


def start_thread_soon(role: str, target: Callable[[], object]) -> None:
    """Like `start_thread`, for finalizers, which may run while `threading` holds its own locks.

    A bare thread will not do for `target`: once it joins or logs, `threading` lists it for good.
    """
    _thread.start_new_thread(start_thread, (role, target))


class Workers:
    """Gives every job a thread at once. Callers set the limits. `_lock` guards it."""

    def __init__(self, adopt: Callable[[], None]) -> None:
        self._adopt = adopt
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], None]] = deque()
        #: A held lock for each idle thread. The newest wakes first, so that the rest time out.
        self._idle: list[threading.Lock] = []
        self._threads: set[threading.Thread] = set()
        #: Whether a thread is on its way to `_jobs`. It calls the next, which spares the
        #: submitter all but one thread start and lets short jobs share a thread.
        self._summoned = False
        self._closed = False

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.append(job)
            self._summon()

    def close(self) -> None:
        """Wait for the jobs, and end the threads."""
        while True:
            with self._lock:
                self._closed = True
                while self._idle:
                    self._idle.pop().release()
                if not self._threads:
                    return
                thread = self._threads.pop()
            thread.join()

    def _summon(self) -> None:
        if self._jobs and not self._summoned:
            if self._idle:
                self._idle.pop().release()
            else:
                try:
                    self._threads.add(start_thread("worker", self._serve))
                except RuntimeError:
                    if not self._threads:
                        raise
                    return  # The process is out of threads, so the job waits for a busy one.
            self._summoned = True

    def _serve(self) -> None:
        self._adopt()
        bell = threading.Lock()
        bell.acquire()
        summoned = True
        while True:
            with self._lock:
                if summoned:
                    self._summoned = summoned = False
                job = self._jobs.popleft() if self._jobs else None
                if job is not None:
                    self._summon()
                elif self._closed:
                    return
                else:
                    self._idle.append(bell)
            if job is not None:
                job()
                del job
            elif self._sleep(bell):
                summoned = True
            else:
                return

    def _sleep(self, bell: threading.Lock) -> bool:
        """Return whether the thread was called before it timed out."""
        if bell.acquire(timeout=_IDLE_SECONDS):
            return True
        with self._lock:
            if bell not in self._idle:
                return bell.acquire()
            self._idle.remove(bell)
            self._threads.discard(threading.current_thread())
            return False


class SerialWorker:
    """One lasting thread, which runs jobs in order. Finalizers may call `put`."""

    def __init__(
        self, role: str, adopt: Callable[[], None], report: Callable[[Exception], None]
    ) -> None:
        self._adopt = adopt
        self._report = report
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._closed = False
        self._thread = start_thread(role, self._serve)

    def put(self, job: Callable[[], object]) -> None:
        if not self._closed:
            self._jobs.put(job)

    def close(self, wait: bool = True) -> None:
        """Finish the jobs, and drop later ones."""
        self._closed = True
        self._jobs.put(None)
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        self._adopt()
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except Exception as error:
                self._report(error)
            del job
