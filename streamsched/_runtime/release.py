"""Gives the driver back all that a scheduler has of it, once nothing runs any more."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

from .._engine import Engine, Future, start_thread_soon
from .._memory import CachingAllocator
from . import process

if TYPE_CHECKING:
    from .runtime import Runtime

#: Exports tend to end together, so the thread that frees them waits this long for more.
_LINGER: Final = 0.02

_logger: Final = logging.getLogger("streamsched")


def release(runtime: Runtime, monitor: threading.Thread | None, released: Future) -> None:
    engine, backend = runtime.engine, runtime.backend
    rest = _Rest(engine, runtime.pools, released)
    runtime.bridges.close()
    engine.refuse_calls()
    engine.threads.stop(True)
    if monitor is not None:
        monitor.join()
    if engine.fault is not None:
        with rest.reporting():
            backend.quiesce()
    runtime.janitor.close()
    engine.release()
    for device, give_back in runtime.owned.copy().values():
        with rest.reporting(), backend.bound_to_release(device):
            give_back()
    runtime.owned.clear()
    runtime.parked.clear()
    if runtime.copier is not None:  # Opening may have failed.
        runtime.copier.staging.close()
    streams = [(device, stream) for (_, device, _), stream in runtime.graph_streams.items()]
    for device, stream in streams + [(own.device, own.stream) for own in runtime.own_streams]:
        with rest.reporting(), backend.bound_to_release(device):
            backend.destroy_stream(stream)
    process.running[engine] = None
    for pool in runtime.pools:
        pool.export_ended = rest.free_soon
    rest.free(is_wanted=True)


class _Rest:
    """The memory that exports hold past closing. With the last of it go the devices."""

    def __init__(self, engine: Engine, pools: Sequence[CachingAllocator], released: Future) -> None:
        self._engine, self._pools, self._released = engine, pools, released
        # An export may end so late in the exit that this module's globals have gone.
        self._freeing, self._running = threading.Lock(), process.running
        #: Held while a thread is at it, and whether that has more to do.
        self._staffed, self._wanted = threading.Lock(), False

    def free_soon(self) -> None:
        """Finalizers may call this."""
        self._wanted = True
        is_alive = self._engine in self._running and not sys.is_finalizing()
        if is_alive and self._staffed.acquire(blocking=False):
            try:
                start_thread_soon("reaper", self._reap, self._note_start)
            except RuntimeError as error:
                self._note_start(error)

    def free(self, is_wanted: bool) -> None:
        with self._freeing:
            if self._engine not in process.running:
                return
            with self.reporting():
                self._engine.backend.adopt_thread()
            for pool in self._pools:
                with self.reporting():
                    pool.release_unexported(lambda: is_wanted)
            if not any(pool.reserved for pool in self._pools):
                process.running.pop(self._engine, None)
                with self.reporting():
                    self._engine.backend.close()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Go on past an error. Closing raises it, unless it only repeats a fault."""
        try:
            yield
        except Exception as error:
            if not self._released._finished:
                self._engine.failures.report("closing", error)
            elif self._engine.fault is None:
                _logger.error("freeing an export's memory failed", exc_info=error)

    def _note_start(self, error: BaseException | None) -> None:
        if error is not None:  # The next export tries again.
            self._staffed.release()

    def _reap(self) -> None:
        while self._wanted and self._engine in process.running:
            self._wanted = False
            self.free(is_wanted=False)
            time.sleep(_LINGER)
        self._staffed.release()
        if self._wanted:
            self.free_soon()
