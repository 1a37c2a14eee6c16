"""Overlaps the upload, the kernels and the download of successive batches."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import anyio
import numpy as np
from anyio.lowlevel import cancel_shielded_checkpoint

from .._plan.tracker import READ
from .._run.checks import Operand
from .._run.node import Node
from .._run.pool import Block
from .._run.views import View
from .._run.waiting import give_up, wait_for_all
from . import copies
from .array import Array
from .batches import END, Source
from .memory import PinnedResults
from .operands import copyable
from .task import Group, Task, withdraw_all

if TYPE_CHECKING:
    from .scheduler import Scheduler

#: Upload, kernels and download.
_STAGES: Final = 3


class _Flight(NamedTuple):
    """A batch whose result the caller has not had yet."""

    group: Group
    #: What the step returned, with downloads in place of device arrays.
    downloads: Any
    #: The memory that it was uploaded to.
    blocks: list[Block]


class _Results:
    """One async task feeds batches in, while the caller's takes results out."""

    def __init__(self, sched: Scheduler, step: Callable[..., Any], batches: Any, depth: int):
        self._sched = sched
        self._context = sched._open()
        self._step = step
        self._source = Source(batches)
        # The caller holds one result, and often still the one before.
        self._pinned = PinnedResults(self._context, depth + 2)
        self._slots = anyio.Semaphore(depth, fast_acquire=True)
        # Nobody can tell when a list is read.
        self._looks_ahead = depth > 1 and not self._source.refills and not self._context.check
        streams = sum(
            stream.kind == "compute" and stream.device == sched.current_device
            for stream in sched.streams
        )
        self._has_streams = depth <= streams
        self._holds_downloads = streams < min(depth, _STAGES)
        self._flights: deque[_Flight] = deque()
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
        group, downloads, _ = self._flights[0]
        # Not `await group`, which takes a timeout around one result for the end of all interest.
        await wait_for_all(self._context.progress, group._nodes)
        self._flights.popleft()
        self._slots.release()
        try:
            group._raise_first(group._nodes)
        except StopAsyncIteration as error:
            raise _not_the_end(error) from error
        await cancel_shielded_checkpoint()  # The next batch goes in before the caller gets busy.
        return _map(downloads, lambda value: value.result() if isinstance(value, Task) else value)

    async def _feed(self) -> None:
        try:
            while True:
                early = self._looks_ahead and not self._slots.value
                if not early:
                    await self._slots.acquire()
                batch = await self._source.pull()
                if batch is END:
                    self._ending = StopAsyncIteration()
                    return
                readers = await self._start(batch if isinstance(batch, tuple) else (batch,), early)
                del batch
                self._news.set()
                if self._source.refills:
                    await wait_for_all(self._context.progress, readers)
        except Exception as error:
            self._ending = _not_the_end(error) if isinstance(error, StopAsyncIteration) else error
        finally:
            self._news.set()

    async def _start(self, parts: Sequence[Any], early: bool) -> list[Node]:
        """Submit one batch. Return the nodes that read the source's arrays."""
        readers: list[Node] = []
        blocks: list[Block] = []
        with self._sched.group() as group:
            self._stranded = group._nodes
            if early:
                parts = [self._upload_early(part, blocks) for part in parts]
                await self._slots.acquire()
            returned = self._step(*[self._upload(part, readers, blocks) for part in parts])
            if inspect.iscoroutine(returned):
                returned = await returned
            downloads = _map(returned, self._download)
        self._stranded = []
        self._flights.append(_Flight(group, downloads, blocks))
        return readers

    def _upload_early(self, part: Any, blocks: list[Block]) -> Any:
        """Upload into the oldest batch's memory, after that batch, if the step has let go of it.

        The depth and the memory stay the same, but the copy engine need not wait for the loop.
        """
        if not isinstance(part, np.ndarray):
            return part
        context, oldest = self._context, self._flights[0]
        scope = context.admit()
        site, source = scope.site, copyable(context, "pipeline", "a batch", part, READ).view
        for block in oldest.blocks:
            lease = site.heap.allocate_over(block, source.nbytes, oldest.group._nodes)
            if lease is not None:
                view = View(block.address, part.shape, None, part.dtype, site.number, lease.tracker)
                node = context.runtime.copier.copy([(view, source)], "upload", site.number)
                # It would wait on a compute stream, so there must be one for each batch.
                node.patient = node.patient or not self._has_streams
                context.submit(context.pin(node, scope), scope, ())
                blocks.append(lease.block)
                return Array(site, view, lease)
        return part

    def _upload(self, part: Any, readers: list[Node], blocks: list[Block]) -> Any:
        if not isinstance(part, np.ndarray):
            return part
        context = self._context
        scope = context.admit()
        source = copyable(context, "pipeline", "a batch", part, READ).view
        array = self._sched.empty(part.shape, part.dtype)
        if array._lease is not None:
            blocks.append(array._lease.block)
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
        context = self._context
        scope = context.admit()
        result = self._pinned.take(returned)
        borrowed: list[Operand] = []
        if result is None:
            node = copies.download(context, returned, "download")
        else:
            node, borrowed = copies.copy(context, scope, result, returned, "download")
        if self._holds_downloads and scope.lane is None:
            # Queued behind its kernel, it would take a compute stream that a later batch needs.
            (node.opener or node).patient = True
        task = self._sched._submit(node, scope, (), borrowed)
        return task if result is None else result

    async def _clean_up(self, wait: bool) -> None:
        nodes = [node for flight in self._flights for node in flight.group._nodes] + self._stranded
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
        passing = error if passing is None else passing
    await results._clean_up(wait=passing is None or isinstance(passing, Exception))
    if passing is not None:
        raise passing


def _not_the_end(error: StopAsyncIteration) -> RuntimeError:
    """Raised as it is, the caller's `async for` would take it for the end of the batches."""
    wrapper = RuntimeError("the pipeline's step, or a task of it, raised StopAsyncIteration")
    wrapper.__cause__ = error
    return wrapper


def _map(returned: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(returned, tuple | list):
        return convert(returned)
    items = [_map(item, convert) for item in returned]
    return returned._make(items) if hasattr(returned, "_make") else type(returned)(items)
