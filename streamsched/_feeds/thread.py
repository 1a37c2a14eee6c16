"""The thread on which a pipeline pulls."""

from __future__ import annotations

import inspect
import threading

import anyio

from .._runtime import run_blocking
from .feeder import Feeder, Puller


class SourceThread:
    """A plain iterable is pulled, and closed, on one thread, since it may keep state there."""

    def __init__(self, feeder: Feeder, source: Puller) -> None:
        self._feeder, self._source = feeder, source
        self._has_started = self._is_over = False
        self._ended = threading.Event()
        self._errors: list[BaseException] = []
        # Its own, so that a crowded default pool cannot stall the pipeline.
        self._limiter = anyio.CapacityLimiter(2)

    async def lend(self) -> None:
        """One of anyio's, from which the source may call `anyio.from_thread`."""
        await anyio.to_thread.run_sync(self._serve, abandon_on_cancel=True, limiter=self._limiter)

    async def close(self) -> None:
        """Wait for that unless it is inside the source, where it may stay for long."""
        self._is_over = True
        self._feeder.turns.tell()
        if self._has_started and not self._feeder.turns.is_taken:
            await anyio.to_thread.run_sync(self._ended.wait, limiter=self._limiter)
            if self._errors:
                raise self._errors.pop()

    def _serve(self) -> None:
        source, self._has_started = self._source, True
        try:
            run_blocking(self._feeder.serve(source, lambda: self._is_over))
            if inspect.isgenerator(source.iterator):
                source.iterator.close()
        except BaseException as error:
            self._errors.append(error)
        finally:
            source.drop()
            self._feeder.ready.clear()
            self._ended.set()
