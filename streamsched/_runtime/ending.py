"""The one way in which a scheduler ends, whether it is closed, dropped or left at exit.

Stop admitting, write the mirrors back, wait for the tasks, report, release. That runs on a thread
which no cancellation or interrupt reaches. The reasons differ in who waits for it, and how long.
"""

from __future__ import annotations

import logging
import threading
import time
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Final, Literal

from .._engine import Engine, Failure, Future, carrier, log_failure, start_thread
from .._errors import DeviceLostError
from . import process
from .blocking import wait_shielded
from .native import run_blocking, wait, wait_for_all
from .release import release

if TYPE_CHECKING:
    from .runtime import Runtime

Reason = Literal["closed", "dropped", "exit", "unopened"]

#: After a fault nobody can tell when running work will end, so freeing goes on unwatched.
_GRACE_AFTER_FAULT: Final = 1.0
#: At exit, the tasks that a mirror's write-back follows get so long before they are withdrawn.
_GRACE_AT_EXIT: Final = 2.0

_logger: Final = logging.getLogger("streamsched")


class Ending:
    """Any thread may use it."""

    def __init__(self, runtime: Runtime, engine: Engine) -> None:
        self._engine, self._runtime = engine, weakref.ref(runtime)
        #: `Runtime.end` sets the first, and puts a reason in the second.
        self.held: Runtime | None = None
        self.reasons: SimpleQueue[Reason] = SimpleQueue()
        self._monitor: threading.Thread | None = None
        #: Finish when no step is left, and when everything has been given back.
        self.drained, self._released = Future("close"), Future("close")
        #: For the exit, which must not count on the engine's lock: all that can be saved has been.
        self._saved = threading.Event()
        #: Failures that are on their way to the user, which an interrupt must not lose.
        self._unreported: list[Failure] = []
        self._logging = threading.RLock()

    def start(self) -> None:
        self._monitor = process.start(self._engine, self)
        # Now, since none can be started at exit.
        self._closer = start_thread("closer", self._await_reason)

    def join(self, seconds: float) -> None:
        """Wait until all has been given back. Finalizers may call this."""
        if self._closer is not threading.current_thread():
            self._closer.join(seconds)

    def undo_opening(self, runtime: Runtime) -> None:
        runtime.closed = True
        self.reasons.put("unopened")
        self._run(runtime, "unopened")

    async def close(self, runtime: Runtime, passing: BaseException | None) -> None:
        """`passing` is the exception that the scheduler's block is leaving with."""
        runtime.end("closed")
        if self._engine.forked or not (self._engine in process.running or self.drained._finished):
            return  # This is a forked child, or the exit has ended it.
        reported: list[bool] = []
        try:
            if passing is None:
                await wait(self._engine, self.drained)
            await self._finish(runtime, passing, reported)
        except BaseException as interrupt:
            if not reported:
                await self._finish(runtime, interrupt, reported)
            raise

    def find(self) -> Runtime | None:
        return self.held or self._runtime()

    def at_exit(self) -> None:
        """Only mirrors are worth waiting for."""
        if (runtime := self.find()) is None:
            return
        try:
            if runtime.mirrors is not None:
                runtime.end("exit")
                limit = _GRACE_AT_EXIT + runtime.options.close_timeout
                if self._saved.wait(min(limit, threading.TIMEOUT_MAX)):
                    runtime.mirrors.report_losses()  # Stopping would hide an error of their own.
        finally:
            process.stop_for_exit(self._engine)
            self._log(runtime, "and the interpreter exited before anyone saw that")

    def _await_reason(self) -> None:
        if (reason := self.reasons.get()) != "unopened" and self.held is not None:
            self._run(self.held, reason)

    def _run(self, runtime: Runtime, reason: Reason) -> None:
        engine = self._engine
        engine.threads.adopt()
        try:
            for batcher in list(runtime.batchers) if reason != "exit" else ():
                batcher.finish()
            runtime.external.closing = True
            writes = [] if runtime.mirrors is None else runtime.mirrors.close()
            if reason == "exit":
                return self._hurry(writes)
            engine.threads.drain()
            if reason == "dropped":
                self._log(runtime, "and its scheduler was dropped before anyone saw that")
        finally:
            self._saved.set()
        runtime.stalls.close()
        engine.signal(self.drained)
        if engine.fault is None or isinstance(engine.fault.error, DeviceLostError):
            release(runtime, self._monitor, self._released)
            self.held = None
        else:
            engine.threads.stop(False)
        engine.signal(self._released)
        runtime.janitor.close()

    def _hurry(self, writes: list[Future]) -> None:
        engine = self._engine
        with suppress(TimeoutError):
            return run_blocking(wait_for_all(engine, writes), _GRACE_AT_EXIT)
        if count := engine.cancel(engine.unfinished()):
            _logger.warning("%d tasks were withdrawn at exit, so mirrors lack their changes", count)
        run_blocking(wait_for_all(engine, writes))

    async def _finish(
        self, runtime: Runtime, passing: BaseException | None, reported: list[bool]
    ) -> None:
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
            if passing is not None and not isinstance(passing, Exception):
                # A cancellation is swallowed further up, notes and all.
                failures = self._log(runtime, "unseen, and closing was cut short")
            else:
                failures = self._collect(runtime)
            error = carrier(failures, passing)
            self._unreported = []
            reported.append(True)
            if error is not None and passing is None:
                raise error

    def _collect(self, runtime: Runtime) -> list[Failure]:
        if runtime.mirrors is not None:
            runtime.mirrors.report_losses()
        self._unreported += self._engine.failures.take()
        return self._unreported

    def _log(self, runtime: Runtime, reason: str) -> list[Failure]:
        with self._logging:  # The exit must not end the process while the closer is at it.
            failures = self._collect(runtime)
            for failure in failures:
                log_failure(failure, reason)
            self._unreported = []
        return failures
