"""The thread that owns a device's queue, since a submit can wait for a running kernel.

Every stream feeds it. An event is recorded before anything waits for it, so arrival order keeps
every edge.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Final, NamedTuple

from ..._errors import DeviceLostError
from .batches import Batcher, Event
from .memory import Memory

#: Adds one command.
Action = Callable[[Batcher], None]

#: So many urgent jobs may pass the oldest other one, which would else never run beside a flood.
_MAX_PASSES: Final = 64


class Job(NamedTuple):
    """What a stream was given up to a record."""

    actions: list[Action]
    event: Event
    timed: bool = False
    #: Of an urgent job: the events that it must follow. It may pass any other job.
    after: list[Event] | None = None


class Queue:
    """Any thread may call. All but `fault`, `_inbox` and `_fences` belongs to its own."""

    def __init__(self, memory: Memory, progressed: Callable[[], None]) -> None:
        self.fault: DeviceLostError | None = None
        self._name = str(memory.device)
        self._batcher = Batcher(memory, progressed)
        self._progressed = progressed
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self.put: Callable[[Job], None] = self._inbox.put
        self._jobs: deque[Job] = deque()
        self._passes = 0
        self._ended = False
        self._fences: set[threading.Event] = set()
        self._thread = threading.Thread(target=self._serve, name="streamsched-queue", daemon=True)
        self._thread.start()

    def fence(self) -> Action:
        """Return what makes another device's queue wait for all that this one has now."""
        passed = threading.Event()

        def signal(batcher: Batcher) -> None:
            batcher.drain()
            self._fences.discard(passed)
            passed.set()

        def wait(batcher: Batcher) -> None:
            batcher.drain()
            passed.wait()

        self._fences.add(passed)
        self.put(Job([signal], Event(self)))
        if self._ended:
            passed.set()
        return wait

    def stop(self) -> None:
        """Drop the jobs that have not begun."""
        self._inbox.put(None)

    def join(self, timeout: float | None = None) -> None:
        self._thread.join(timeout)

    def _serve(self) -> None:
        try:
            while self._take_in():
                self._turn()
            self._batcher.drain()
        except Exception as error:
            self.fault = DeviceLostError(f"{self._name} cannot go on: {error}")
            self.fault.__cause__ = error
            self._progressed()
        finally:
            self._ended = True
            self._jobs.clear()
            del self._batcher
            for passed in self._fences.copy():
                passed.set()

    def _take_in(self) -> bool:
        """Line up the jobs that have come, sleeping if idle. Return whether to go on."""
        inbox, jobs = self._inbox, self._jobs
        while not inbox.empty() or (not jobs and self._batcher.is_idle):
            job = inbox.get()
            if job is None:
                return False
            if job.after is None or self._passes >= _MAX_PASSES:
                jobs.append(job)
            else:
                self._let_pass(job, job.after)
        return True

    def _let_pass(self, job: Job, after: list[Event]) -> None:
        def may_pass(other: Job) -> bool:
            return other.after is None and other.event not in after

        passed = sum(1 for _ in itertools.takewhile(may_pass, reversed(self._jobs)))
        self._jobs.insert(len(self._jobs) - passed, job)
        self._passes += bool(passed)

    def _turn(self) -> None:
        if not self._jobs:
            self._batcher.advance()
            return
        job = self._jobs.popleft()
        if job.after is None:
            self._passes = 0
        for action in job.actions:
            action(self._batcher)
        self._batcher.mark(job.event, job.timed)
