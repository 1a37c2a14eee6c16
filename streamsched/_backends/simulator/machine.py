"""Streams and engines on a virtual clock: a discrete-event simulation."""

from __future__ import annotations

import ctypes
import heapq
import itertools
import random
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

from ..._errors import DeviceLostError
from ..commands import Copy, Fill, Launch
from ..cpu import abi
from ..cpu.library import HostFunction
from ..native import run_on_host
from . import kernels
from .audit import Clock, History
from .cost import Timing

# A stuck kernel is tried again when nothing else can run, and after this many other commands.
_RETRY_INTERVAL = 256


class Health:
    """Whether a machine has faulted. Shared by its threads; `_lock` guards the first fault."""

    def __init__(self) -> None:
        self.fault: str | None = None
        #: Running kernels watch this.
        self.stop = ctypes.c_int(0)
        self._lock = threading.Lock()

    def fail(self, cause: str) -> None:
        with self._lock:
            if self.fault is None:
                self.fault = cause
        self.stop.value = 1

    def check(self) -> None:
        if self.fault is not None:
            raise DeviceLostError(self.fault)


class Event:
    __slots__ = ("clock", "time", "visible", "waiters")

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        #: When its stream reached it, which the host may not see yet.
        self.time: float | None = None
        self.visible = False
        self.waiters: list[Stream] = []


class Wait(NamedTuple):
    event: Event


class Foreign(NamedTuple):
    """Another library's work: it takes some time, or calls a function."""

    duration: float
    call: Callable[[], object] | None


Work = Launch | Copy | Fill | Foreign


class Engine:
    """Runs a bounded number of commands at once, first come first served.

    As on a GPU, an urgent stream's kernels go before others that wait, but its copies do not.
    """

    def __init__(self, capacity: int) -> None:
        self.vacant = capacity
        self.queue: deque[Stream] = deque()


class Stream(History):
    def __init__(self, name: str, device: int, handle: int) -> None:
        super().__init__(name)
        self.device = device
        self.handle = handle
        self.urgent = False
        #: Each with the time when it was issued. Work stays at the head until it has ended.
        self.queue: deque[tuple[float, Work | Event | Wait]] = deque()
        self.engine: Engine | None = None


class Machine:
    """Runs streams when it is stepped.

    `lock` guards all of it, and the callers of `put` hold it. Commands run outside `lock`, so that
    issuing never waits for a kernel; `_stepping`, taken first, lets only one run at a time.
    """

    def __init__(self, timing: Timing, seed: int = 0) -> None:
        self.lock = threading.RLock()
        self.health = Health()
        self.now = 0.0
        self.holds = 0
        self._timing = timing
        self._stepping = threading.Lock()
        self._agenda: list[tuple[float, int, Callable[..., None], Stream | Event]] = []
        self._order = itertools.count()
        # Dictionaries, since the order of a set would differ from run to run.
        self._busy: dict[Stream, None] = {}
        self._stuck: dict[Stream, kernels.Spinner] = {}
        self._engines: dict[tuple[str, int], Engine] = {}
        self._starting: Stream | None = None
        self._completed = False
        self._since_retry = 0
        order = random.Random(seed).randrange(1, 1 << 32)
        self._control = abi.Control(stop=ctypes.pointer(self.health.stop), simulated=1, seed=order)

    def put(self, stream: Stream, item: Work | Event | Wait) -> None:
        stream.queue.append((self.now, item))
        if stream not in self._busy:
            self._busy[stream] = None
            self._at(self.now, self._advance, stream)

    def launches(self) -> Iterator[Launch]:
        """Yield the launches that have not ended."""
        queued = (item for stream in self._busy for _, item in stream.queue)
        return (item for item in queued if isinstance(item, Launch))

    def step(self) -> bool:
        """Run until an event completes, and return whether one did."""
        with self._stepping:
            self._completed = False
            retried = False
            while True:
                with self.lock:
                    self.health.check()
                    stream = self._next_to_start()
                    if stream is None and (self.holds or self._completed):
                        return self._completed
                if stream is not None:
                    self._run(stream)
                    self._since_retry += 1
                    retried = False
                elif retried:
                    return False
                if stream is None or self._since_retry > _RETRY_INTERVAL:
                    retried = not self._retry_stuck()

    def quiesce(self) -> None:
        """After a fault: end what is running, and drop what is queued."""
        with self._stepping, self.lock:
            for spinner in self._stuck.values():
                spinner.end()
            for stream in self._busy:
                stream.queue.clear()
            for collection in (self._stuck, self._busy, self._agenda):
                collection.clear()

    def _at(self, time: float, action: Callable[..., None], subject: Stream | Event) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action, subject))

    def _next_to_start(self) -> Stream | None:
        """Work through the agenda until a command is to run, or the step is to end."""
        self._starting = None
        while self._agenda and self._starting is None and not self.holds:
            if self._completed and not self._timing.runs_on():
                break
            self.now, _, action, subject = heapq.heappop(self._agenda)
            action(subject)
        return self._starting

    def _advance(self, stream: Stream) -> None:
        """Move a stream past its records and waits, up to its next command."""
        while stream.queue:
            issued, item = stream.queue[0]
            if isinstance(item, Event):
                item.time = self.now
                self._at(self.now + self._timing.wake_latency, self._reveal, item)
                for waiter in item.waiters:
                    self._at(self.now, self._advance, waiter)
                item.waiters.clear()
            elif not isinstance(item, Wait):
                ready = max(self.now, issued + self._timing.launch_latency)
                self._at(ready + self._timing.hesitation(), self._request, stream)
                return
            elif item.event.time is None:
                item.event.waiters.append(stream)
                return
            stream.queue.popleft()
        del self._busy[stream]

    def _reveal(self, event: Event) -> None:
        event.visible = self._completed = True

    def _request(self, stream: Stream) -> None:
        work = cast(Work, stream.queue[0][1])
        needed = None if isinstance(work, Foreign) else self._timing.engine(work, stream.device)
        if needed is not None:
            key, capacity = needed
            engine = self._engines.get(key) or self._engines.setdefault(key, Engine(capacity))
            stream.engine = engine
            if not engine.vacant:
                if stream.urgent and isinstance(work, Launch):
                    engine.queue.insert(sum(one.urgent for one in engine.queue), stream)
                else:
                    engine.queue.append(stream)
                return
            engine.vacant -= 1
        self._start(stream)

    def _start(self, stream: Stream) -> None:
        self._starting = stream

    def _finish(self, stream: Stream) -> None:
        engine, stream.engine = stream.engine, None
        if engine is not None:
            if engine.queue:
                self._at(self.now, self._start, engine.queue.popleft())
            else:
                engine.vacant += 1
        stream.queue.popleft()
        self._advance(stream)

    def _retry_stuck(self) -> bool:
        """Return whether a stuck kernel came to its end."""
        self._since_retry = 0
        before = len(self._stuck)
        for stream in list(self._stuck):
            self._run(stream)
        return len(self._stuck) < before

    def _run(self, stream: Stream) -> None:
        """Carry out the work at a stream's head, and schedule its end."""
        try:
            duration = self._perform(stream, cast(Work, stream.queue[0][1]))
        except DeviceLostError as fault:
            self.health.fail(str(fault))
            raise
        except BaseException as error:
            # The work is half done, so nothing that follows it could be trusted.
            self.health.fail(f"work on {stream.name} raised {error!r}")
            if isinstance(error, Exception):
                raise DeviceLostError(self.health.fault) from error
            raise
        if duration is not None:
            with self.lock:
                self._at(self.now + duration, self._finish, stream)

    def _perform(self, stream: Stream, work: Work) -> float | None:
        """Return how long the work takes, or `None` if it is stuck."""
        slept: float | None = 0.0
        if isinstance(work, Foreign):
            if work.call is not None:
                work.call()
            return work.duration
        if not isinstance(work, Launch):
            run_on_host(work)
        elif not cast(HostFunction, work.function).may_wait:
            slept = kernels.run(work, self._control)
        else:
            if stream not in self._stuck:
                self._stuck[stream] = kernels.Spinner(work, self._control)
            if (slept := self._stuck[stream].advance()) is not None:
                del self._stuck[stream]
        return None if slept is None else slept + self._timing.duration(work)
