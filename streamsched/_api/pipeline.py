"""Overlaps the upload, the kernels and the download of successive batches."""

from __future__ import annotations

import inspect
import threading
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Final

import anyio
import numpy as np
from anyio.lowlevel import cancel_shielded_checkpoint

from .._plan.tracker import READ
from .._run.node import Node
from .._run.waiting import give_up, wait_for_all
from .array import Array
from .memory import PinnedResults
from .operands import copyable
from .task import Group, Task, withdraw_all

if TYPE_CHECKING:
    from .scheduler import Scheduler

_END: Final = object()


class _Source:
    """Pulls batches without blocking the loop."""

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
            self._iterator = self._iterator or aiter(self._batches)
            return await anext(self._iterator, _END)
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
            batch = next(self._iterator, _END)
        if self._closed:
            self._close_generator()
        return batch

    def _close_generator(self) -> None:
        if inspect.isgenerator(self._iterator) and self._pulling.acquire(blocking=False):
            try:
                self._iterator.close()
            finally:
                self._pulling.release()


class _Results:
    """One async task feeds batches in, while the caller's takes results out."""

    def __init__(self, sched: Scheduler, step: Callable[..., Any], batches: Any, depth: int):
        self._sched = sched
        self._context = sched._open()
        self._step = step
        self._source = _Source(batches)
        # The caller holds one result, and often still the one before.
        self._pinned = PinnedResults(self._context, depth + 2)
        self._slots = anyio.Semaphore(depth, fast_acquire=True)
        #: For each batch in flight, its tasks and what its step returned.
        self._flights: deque[tuple[Group, Any]] = deque()
        #: The tasks of a step that raised.
        self._stranded: list[Node] = []
        #: What ended the feeding, once something has.
        self._ending: BaseException | None = None
        self._news = anyio.Event()

    def __aiter__(self) -> _Results:
        return self

    async def __anext__(self) -> Any:
        while not self._flights:
            if self._ending is not None:
                ending, self._ending = self._ending, StopAsyncIteration()
                raise ending
            self._news = anyio.Event()
            await self._news.wait()
        group, downloads = self._flights[0]
        # Not `await group`, which takes a timeout around one result for the end of all interest.
        await wait_for_all(self._context.progress, group._nodes)
        self._flights.popleft()
        self._slots.release()
        group._raise_first(group._nodes)
        await cancel_shielded_checkpoint()  # The next batch goes in before the caller gets busy.
        return _map(downloads, lambda value: value.result() if isinstance(value, Task) else value)

    async def _feed(self) -> None:
        try:
            while True:
                await self._slots.acquire()
                batch = await self._source.pull()
                if batch is _END:
                    self._ending = StopAsyncIteration()
                    return
                readers = await self._start(batch)
                del batch
                self._news.set()
                if self._source.refills:
                    await wait_for_all(self._context.progress, readers)
        except Exception as error:
            self._ending = error
        finally:
            self._news.set()

    async def _start(self, batch: Any) -> list[Node]:
        """Submit one batch. Return the nodes that read the source's arrays."""
        sched = self._sched
        readers: list[Node] = []
        with sched.group() as group:
            self._stranded = group._nodes
            parts = batch if isinstance(batch, tuple) else (batch,)
            returned = self._step(*[self._upload(part, readers) for part in parts])
            if inspect.iscoroutine(returned):
                returned = await returned
            downloads = _map(returned, self._download)
        self._stranded = []
        self._flights.append((group, downloads))
        return readers

    def _upload(self, part: Any, readers: list[Node]) -> Any:
        if not isinstance(part, np.ndarray):
            return part
        context = self._context
        scope = context.admit()
        source = copyable(context, "pipeline", "a batch", part, READ).view
        array = self._sched.empty(part.shape, part.dtype)
        node = None
        if self._source.refills and not context.check:
            # Even from pinned memory: the source can then go on while the upload runs.
            node = context.runtime.copier.through_slot(array._view, source, "upload")
        if node is None:
            node = self._sched.copy(array, part, name="upload")._node
        else:
            opener = node.opener
            context.submit(context.pin(node, scope), scope, ())
            node = opener or node
        readers.append(node)
        return array

    def _download(self, returned: Any) -> Any:
        if not isinstance(returned, Array):
            return returned
        result = self._pinned.take(returned)
        if result is None:
            return self._sched.to_host(returned, name="download")
        self._sched.copy(result, returned, name="download")
        return result

    async def _clean_up(self, wait: bool) -> None:
        nodes = [node for group, _ in self._flights for node in group._nodes] + self._stranded
        self._flights.clear()
        self._ending = StopAsyncIteration()
        withdraw_all(self._context, nodes)
        give_up(self._context.progress, nodes)
        await self._source.aclose()
        if wait:
            await wait_for_all(self._context.progress, nodes)


@asynccontextmanager
async def pipeline(
    sched: Scheduler, step: Callable[..., Any], batches: Any, depth: int
) -> AsyncIterator[AsyncIterator[Any]]:
    results = _Results(sched, step, batches, depth)
    passing: BaseException | None = None
    try:
        async with anyio.create_task_group() as feeder:
            feeder.start_soon(results._feed)
            try:
                yield results
            except BaseException as error:
                passing = error  # Kept from the task group, which would wrap it.
            feeder.cancel_scope.cancel()
    except BaseException as error:
        passing = passing or error
    await results._clean_up(wait=passing is None or isinstance(passing, Exception))
    if passing is not None:
        raise passing


def _map(returned: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(returned, tuple | list):
        return convert(returned)
    items = [_map(item, convert) for item in returned]
    return returned._make(items) if hasattr(returned, "_make") else type(returned)(items)
