"""The one way in which a scheduler ends, whether it is closed, dropped or left at exit.

Stop admitting, write the mirrors back, wait for the tasks, report, release. That runs on a thread
which no cancellation or interrupt reaches. The reasons differ in who waits for it, and how long.
"""

from __future__ import annotations

import logging
import sys
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Final, Literal

from .._engine import Engine, Failure, Future, SerialWorker, log_failure, report
from .._errors import DeviceLostError
from . import process
from .blocking import wait_shielded
from .native import run_blocking, wait, wait_for_all
from .release import release

if TYPE_CHECKING:
    from .runtime import Runtime

Reason = Literal["closed", "dropped", "exit"]

#: After a fault nobody can tell when running work will end, so freeing goes on unwatched.
_GRACE_AFTER_FAULT: Final = 1.0
#: At exit, the tasks that a mirror's write-back follows get so long before they are withdrawn.
_GRACE_AT_EXIT: Final = 2.0

_logger: Final = logging.getLogger("streamsched")


class Ending:
    """Any thread may use it. It holds its runtime only while that is ending."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # It waits from the start, since no thread can be started at exit.
        self._closer = SerialWorker(partial(engine.failures.report, "closing"))
        self._monitor: threading.Thread | None = None
        self._reason: Reason | None = None
        #: Finish when no step is left, and when everything has been given back.
        self.drained, self._released = Future("close"), Future("close")
        #: For the exit, which must not count on the engine's lock: all that can be saved has been.
        self._saved = threading.Event()

    def start(self, runtime: Runtime) -> None:
        self._monitor = process.start(self._engine, weakref.ref(runtime))
        self._closer.start("closer")

    def begin(self, runtime: Runtime, reason: Reason) -> None:
        """Finalizers may call this. A second call repeats one that an interrupt has cut short."""
        runtime.closed = True
        if not self._saved.is_set() and self._engine in process.running and not sys.is_finalizing():
            self._reason = self._reason or reason
            process.running[self._engine] = lambda: runtime
            self._closer.put(partial(self.run, runtime))

    def run(self, runtime: Runtime) -> None:
        engine = self._engine
        if self._saved.is_set():
            return
        runtime.closed = runtime.external.closing = True
        engine.threads.adopt()
        try:
            writes = [] if runtime.mirrors is None else runtime.mirrors.close()
            if self._reason == "exit":
                self._hurry(writes)
                return
            engine.threads.drain()
            if self._reason == "dropped":
                _log(runtime, "and its scheduler was dropped before anyone saw that")
        finally:
            self._saved.set()
        runtime.stalls.close()
        engine.signal(self.drained)
        if engine.fault is None or isinstance(engine.fault.error, DeviceLostError):
            release(runtime, self._monitor, self._released)
        else:
            engine.threads.stop(False)
        engine.signal(self._released)
        runtime.janitor.close()
        self._closer.close()

    async def close(self, runtime: Runtime, passing: BaseException | None) -> None:
        """`passing` is the exception that the scheduler's block is leaving with."""
        self.begin(runtime, "closed")
        if self._engine.forked or not (self._engine in process.running or self.drained._finished):
            return  # This is a forked child, or the exit has ended it.
        if passing is None:
            try:
                await wait(self._engine, self.drained)
            except BaseException as interrupt:
                await self._finish(runtime, interrupt)
                raise
        await self._finish(runtime, passing)

    def at_exit(self, runtime: Runtime) -> None:
        """Only mirrors are worth waiting for."""
        try:
            if runtime.mirrors is not None or self._reason == "dropped":
                self.begin(runtime, "exit")
                limit = _GRACE_AT_EXIT + runtime.options.close_timeout
                self._saved.wait(min(limit, threading.TIMEOUT_MAX))
        finally:
            process.stop_for_exit(self._engine)
            _log(runtime, "and the interpreter exited before anyone saw that")

    def _hurry(self, writes: list[Future]) -> None:
        engine = self._engine
        with suppress(TimeoutError):
            return run_blocking(wait_for_all(engine, writes), _GRACE_AT_EXIT)
        if count := engine.cancel(engine.unfinished()):
            _logger.warning("%d tasks were withdrawn at exit, so mirrors lack their changes", count)
        run_blocking(wait_for_all(engine, writes))

    async def _finish(self, runtime: Runtime, passing: BaseException | None) -> None:
        engine, timeout = self._engine, runtime.options.close_timeout
        engine.cancel(engine.unfinished())
        why = f"close_timeout={timeout} ran out"
        try:
            deadline = time.monotonic() + timeout
            await wait_shielded(engine, self.drained, timeout)
            if self.drained._finished:
                left = max(deadline - time.monotonic(), 0)
                limit = left if engine.fault is None else min(left, _GRACE_AFTER_FAULT)
                await wait_shielded(engine, self._released, limit)
        except BaseException as interrupt:
            why, passing = "closing was interrupted", interrupt
            raise
        finally:
            unsaved = runtime.mirrors is not None and not self._saved.is_set()
            if engine.fault is None and (unsaved or engine.snapshot().live):
                _logger.warning("%s, so the memory of %d tasks is leaked", why, engine.pending)
                engine.abandon(f"the scheduler closed before the task ended: {why}")
            failures = _unseen(runtime)
            if passing is not None and not isinstance(passing, Exception):
                # A cancellation is swallowed further up, notes and all.
                for failure in failures:
                    log_failure(failure, "unseen, and closing was cut short")
            report(failures, passing)


def _unseen(runtime: Runtime) -> list[Failure]:
    losses = [] if runtime.mirrors is None else runtime.mirrors.take_losses()
    return runtime.engine.failures.take() + losses


def _log(runtime: Runtime, reason: str) -> None:
    for failure in _unseen(runtime):
        log_failure(failure, reason)
