"""Pulls a pipeline's batches from whatever the user gave."""

from __future__ import annotations

import inspect
import threading
from collections.abc import AsyncIterable
from typing import Any, Final

import anyio
import numpy as np

END: Final = object()


class Source:
    """Never blocks the loop, whose thread owns it."""

    def __init__(self, batches: Any) -> None:
        #: Whether pulling a batch may change the one before.
        self.refills = not (type(batches) in (list, tuple) or isinstance(batches, np.ndarray))
        self._batches = batches
        self._iterator: Any = None
        #: Held by the thread that is inside a generator, which cannot be closed meanwhile.
        self._pulling = threading.Lock()
        self._closed = False
        # Its own, so that a crowded default pool cannot stall the pipeline.
        self._limiter = anyio.CapacityLimiter(2)

    async def pull(self) -> Any:
        if isinstance(self._batches, AsyncIterable):
            if self._iterator is None:
                self._iterator = aiter(self._batches)
            return await anext(self._iterator, END)
        if not self.refills:
            return self._next()
        return await anyio.to_thread.run_sync(
            self._next, abandon_on_cancel=True, limiter=self._limiter
        )

    async def aclose(self) -> None:
        self._closed = True
        with anyio.CancelScope(shield=True):
            if inspect.isasyncgen(self._iterator):
                await self._iterator.aclose()
            elif inspect.isgenerator(self._iterator):
                await anyio.to_thread.run_sync(self._close_generator, limiter=self._limiter)

    def _next(self) -> Any:
        with self._pulling:
            if self._iterator is None:
                self._iterator = iter(self._batches)
            batch = next(self._iterator, END)
        if self._closed:
            self._close_generator()
        return batch

    def _close_generator(self) -> None:
        if inspect.isgenerator(self._iterator) and self._pulling.acquire(blocking=False):
            try:
                self._iterator.close()
            finally:
                self._pulling.release()
