"""The half of the engine that tells waiters how nodes ended, one by one or all at once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Final

from .._backends.base import Backend
from .._errors import ClosedError, DeviceLostError
from .failures import Ledger, Taint, error_of
from .issuer import Issuer
from .node import HOST, Failure, Node, host_node
from .workers import Workers

_MAX_SUSPECTS: Final = 32


class Outcomes:
    """`lock` guards it. Any thread may call the public methods."""

    def __init__(self, backend: Backend) -> None:
        # Reentrant, because the collector may finalize a waiting coroutine at any point.
        self.lock = threading.RLock()
        self.backend = backend
        self.issuer = Issuer(backend)
        self.workers = Workers(self.adopt_thread)
        #: Called, under the lock, when work is in flight, with whether anything waits for it.
        self.notice: Callable[[bool], None] = lambda urgent: None
        #: Whether some thread will poll again without being told.
        self.attended = False
        self.ledger = Ledger()
        self.taint = Taint()
        #: The nodes that have not retired, in program order.
        self.live: dict[Node, None] = {}
        #: Why nothing more can run, and the nodes that were live then, whose memory may be in use.
        self.death: Failure | None = None
        self.remains: list[Node] = []
        self.forked = False

        self.submitted = 0
        self.completed = 0
        self.failed = 0
        self.cancelled = 0
        self.pending = 0
        self.held_bytes = 0
        #: Live nodes that only give memory back, which is no reason to hurry.
        self.markers = 0
        #: Waiters, and workers that are running rather than waiting.
        self.waiting = 0
        self.working = 0
        #: Counts submissions, new waiters and wake-ups.
        self.activity = 0
        self._relief: Node | None = None

    # Waiting

    def watch(self, node: Node, wake: Callable[[], None]) -> bool:
        """Have `wake` called, under the lock, when a node finishes. `False` if it already has."""
        with self.lock:
            if node.finished:
                return False
            if node.waiters is None:
                node.waiters = {}
            node.waiters[wake] = None
            self.waiting += 1
            self.activity += 1
            if self.issuer.busy:
                self.notice(True)
            return True

    def unwatch(self, node: Node, wake: Callable[[], None]) -> None:
        with self.lock:
            if node.waiters is not None and wake in node.waiters:
                del node.waiters[wake]
                self.waiting -= 1

    def block(self, node: Node) -> Any:
        """On a worker: wait for a node, and return its value or raise its error."""
        self._sleep_on(node)
        return self.outcome(node)

    def drain(self) -> None:
        """On a thread of its own: wait until no node is live."""
        with self.lock:
            self.working += 1
        while True:
            with self.lock:
                if not self.live:
                    self.working -= 1
                    return
                relief = self.next_relief()
            self._sleep_on(relief)

    def next_relief(self) -> Node:
        """Return a node that finishes when any other does. The caller holds the lock."""
        if self._relief is None:
            self._relief = host_node("relief")
        return self._relief

    def signal(self, node: Node) -> None:
        """Finish a node that was never submitted and serves only to be waited for."""
        with self.lock:
            self._settle(node)

    def is_urgent(self) -> bool:
        return self.waiting > 0 or len(self.live) > self.issuer.in_flight + self.markers

    def _sleep_on(self, node: Node) -> None:
        gate = threading.Lock()
        gate.acquire()

        def wake() -> None:
            self.working += 1
            gate.release()

        with self.lock:
            waits = self.watch(node, wake)
            if waits:
                self.working -= 1
        if waits:
            gate.acquire()

    def _settle(self, node: Node) -> None:
        """Make a node's outcome known."""
        node.finished = True
        failure = node.failure
        if node.counted:
            self.pending -= 1
            if failure is None:
                self.completed += 1
            elif failure.withdrawn:
                self.cancelled += 1
            else:
                self.failed += 1
                self.ledger.note(node, failure, failure is self.death)
        waiters = node.waiters
        if waiters is not None:
            node.waiters = None
            self.waiting -= len(waiters)
            self.activity += 1
            for wake in waiters:
                wake()

    def _relieve(self) -> None:
        relief = self._relief
        if relief is not None:
            self._relief = None
            self._settle(relief)

    # Errors

    def outcome(self, node: Node) -> Any:
        """Return a finished node's value, or raise its error, which then counts as seen."""
        if node.failure is None:
            return node.value
        self.seen(node.failure)
        raise error_of(node, node.failure)

    def seen(self, failure: Failure) -> BaseException:
        """Return a failure's error, fit to be raised once more."""
        with self.lock:
            self.ledger.see(failure)
        return failure.error.with_traceback(failure.traceback)

    def mishap(self, name: str, error: Exception) -> None:
        """Keep an error of no task's for `join` or closing, unless it repeats a fault."""
        with self.lock:
            if self.death is None:
                self.ledger.add(Failure(name, error))

    def adopt_thread(self) -> None:
        """Prepare a thread of ours. It must go on whatever happens, since tasks wait for it."""
        try:
            self.backend.adopt_thread()
        except Exception as error:
            self.mishap("preparing a thread", error)

    # The end

    def lose(self, cause: BaseException) -> None:
        """End the device, and with it every node."""
        with self.lock:
            started = [node.name for node in self.live if node.kind != HOST and node.state]
            names = ", ".join(started[:_MAX_SUSPECTS]) or "none"
            more = " and more" if len(started) > _MAX_SUSPECTS else ""
            fault = DeviceLostError(f"{cause}; tasks in flight: {names}{more}")
            fault.suspects = tuple(started)
            fault.__cause__ = cause
            self._die(Failure("the device", fault))

    def lost(self, cause: BaseException) -> BaseException:
        """End the device, and return the error for a caller to raise."""
        self.lose(cause)
        assert self.death is not None
        return self.seen(self.death)

    def abandon(self, reason: str) -> None:
        """Fail every node with `ClosedError`, without waiting for those that run."""
        with self.lock:
            failure = Failure("the scheduler", ClosedError(reason))
            failure.seen = True
            self._die(failure)

    def disinherit(self) -> None:
        """In a forked child, which has none of the threads: refuse everything."""
        self.lock = threading.RLock()
        self.ledger = Ledger()
        self.death = None
        for node in self.live:
            node.waiters = None  # They would wake the parent's loop.
        self._relief = None
        self.forked = True
        reason = "the scheduler came through fork(), which no GPU driver survives"
        failure = Failure("fork", RuntimeError(f"{reason}; start processes with spawn"))
        failure.seen = True
        self._die(failure)

    def bury(self) -> None:
        """Let go of all that is left, once nothing runs any more."""
        with self.lock:
            self.issuer.tracer.close()
            self.taint = Taint()
            for node in self.remains:
                if node.event is not None:
                    self.backend.recycle(node.event)
                node.accesses = ()
                node.launch = node.work = node.keep = None
            self.remains = []

    def _tear(self) -> None:
        self.abandon("an interrupt struck inside the scheduler, so it cannot go on; open a new one")

    def _die(self, failure: Failure) -> None:
        if self.death is not None:
            return
        self.death = failure
        self.ledger.add(failure)
        self.remains = list(self.live)
        self.live.clear()
        self.issuer.busy.clear()
        for node in self.remains:
            if not node.finished:
                if node.failure is None:
                    node.failure, node.at_fault = failure, True
                self._settle(node)
        self._relieve()
