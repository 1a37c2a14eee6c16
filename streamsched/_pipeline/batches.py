"""Pulls a pipeline's batches from whatever the user gave."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import AsyncIterable, Callable, Iterable
from queue import SimpleQueue
from typing import Any, Final

import anyio
import numpy as np

from .._torch import loaders

END: Final[Any] = object()


def check_batches(batches: object) -> None:
    if not isinstance(batches, Iterable | AsyncIterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"batches is an iterable, not {type(batches).__name__}")


def refills(batches: Any) -> bool:
    """Whether pulling a batch may change the one before."""
    return not (_is_listed(batches) or loaders.gives_new_memory(batches))


def not_the_end(error: BaseException, culprit: str) -> BaseException:
    """The caller's `async for` would take a `StopAsyncIteration` for the end of the batches."""
    if not isinstance(error, StopAsyncIteration):
        return error
    wrapper = RuntimeError(f"{culprit} raised StopAsyncIteration")
    wrapper.__cause__ = error
    return wrapper


def _is_listed(batches: object) -> bool:
    return type(batches) in (list, tuple) or isinstance(batches, np.ndarray)


class Source:
    """Never blocks the loop, whose thread owns it.

    A plain iterable is pulled, and closed, on one thread, since it may keep state there.
    """

    def __init__(self, batches: Any) -> None:
        self.refills = refills(batches)
        #: Whether pulling runs none of the user's code.
        self.is_listed = _is_listed(batches)
        self._is_async = isinstance(batches, AsyncIterable)
        self._has_thread = not self.is_listed and not self._is_async
        self._batches = batches
        self._iterator: Any = None
        #: The event to set for each batch that is wanted, and then `None`.
        self._requests: SimpleQueue[anyio.Event | None] = SimpleQueue()
        self._pulled: list[Any] = []
        self._errors: list[BaseException] = []
        #: Whether the thread has started and is not inside the source, where it may stay for long.
        self._is_idle = False
        self._ended = threading.Event()
        # Its own, so that a crowded default pool cannot stall the pipeline.
        self._limiter = anyio.CapacityLimiter(2)

    async def serve(self) -> None:
        """Lend the thread, from which the source may call `anyio.from_thread`."""
        if self._has_thread:
            loop: Any = anyio.lowlevel.current_token().native_token
            # Unlike anyio's own call, these do not wait for the loop.
            post = getattr(loop, "run_sync_soon", None) or loop.call_soon_threadsafe
            await anyio.to_thread.run_sync(
                self._serve, post, abandon_on_cancel=True, limiter=self._limiter
            )

    async def pull(self) -> Any:
        if self._is_async:
            if self._iterator is None:
                self._iterator = aiter(self._batches)
            return await anext(self._iterator, END)
        if self.is_listed:
            return self._next()
        self._is_idle = False
        self._requests.put(ready := anyio.Event())
        await ready.wait()
        if self._errors:
            raise self._errors.pop()
        return self._pulled.pop()

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if not self._has_thread:
                iterator, self._iterator, self._batches = self._iterator, None, None
                if inspect.isasyncgen(iterator):
                    await iterator.aclose()
                return
            self._errors.clear()
            self._requests.put(None)
            if self._is_idle:
                await anyio.to_thread.run_sync(self._ended.wait, limiter=self._limiter)
                if self._errors:
                    raise self._errors.pop()

    def _next(self) -> Any:
        if self._iterator is None:
            self._iterator = iter(self._batches)
        return next(self._iterator, END)

    def _serve(self, post: Callable[[Callable[[], None]], object]) -> None:
        try:
            while (ready := self._requests.get()) is not None:
                self._answer()
                with contextlib.suppress(RuntimeError):  # The loop has ended.
                    post(ready.set)
            if inspect.isgenerator(self._iterator):
                self._iterator.close()
        except BaseException as error:
            self._errors.append(error)
        finally:
            # A loader's workers end when its iterator goes.
            self._iterator = self._batches = None
            self._pulled.clear()
            self._ended.set()

    def _answer(self) -> None:
        try:
            self._pulled.append(self._next())
        except BaseException as error:
            self._errors.append(error)
        self._is_idle = True
