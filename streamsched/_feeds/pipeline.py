"""Feeds batches in, and hands their results out in order."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final, NamedTuple, cast

import anyio
import numpy as np
from anyio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled
from numpy.typing import NDArray

from .._arrays import Array
from .._calls import COPY, Downloads, Mover, Submitter, copyable, is_downloaded
from .._containers import Spot, transform
from .._engine import ANY_STREAM, READ, Future
from .._memory import View
from .._runtime import (
    Collector,
    Runtime,
    Scope,
    Task,
    collecting,
    raise_first,
    wait,
    wait_for_all,
)
from .feeder import END, Feeder, Puller
from .results import PinnedResults
from .sources import is_listed, not_the_end
from .thread import SourceThread
from .uploads import upload_lent

#: Upload, kernels and download.
_STAGES: Final = 3
#: Pinned memory is scarce, and a deeper pipeline gains nothing from more.
_MOST_PINNED: Final = 64
_CULPRIT: Final = "the pipeline's step, or a task of it,"

_Upload = Callable[[Mover, NDArray[Any], object], Array | None]


class _Mover(Mover):
    def __init__(self, scope: Scope, upload: _Upload) -> None:
        super().__init__(scope, "pipeline")
        self._upload = upload

    def upload(self, leaf: Any, source: NDArray[Any], label: object) -> Array | None:
        return self._upload(self, source, label)


class _Flight(NamedTuple):
    """A batch whose result the caller has not had yet."""

    #: Those of its tasks that have not succeeded.
    tasks: Collector
    #: What the step returned, with downloads in place of device arrays.
    downloads: Any
    #: The serial numbers of the memory that it was uploaded to.
    blocks: list[int]


class _Results:
    """One async task feeds batches in, while the caller's takes results out."""

    def __init__(
        self,
        sched: Submitter,
        runtime: Runtime,
        step: Callable[..., Any],
        batches: Any,
        depth: int,
        deep: bool,
    ):
        self._sched = sched
        self._runtime = runtime
        self._step = step
        self._deep = deep
        self._feeder = Feeder(batches)
        self._source = Puller(batches, isinstance(batches, AsyncIterable))
        self._thread = (
            None
            if self._source.is_async or is_listed(batches)
            else SourceThread(self._feeder, self._source)
        )
        # The caller holds one result, and often still the one before.
        self._pinned = PinnedResults(self._runtime, min(depth, _MOST_PINNED) + 2)
        self._slots = anyio.Semaphore(depth, fast_acquire=True)
        # Leaving would lose what an async source, such as a queue, had given early.
        self._looks_ahead = depth > 1 and not self._source.is_async and not self._runtime.check
        device = self._runtime.scope.state.number
        streams = sum(one[:2] == (device, "compute") for one in self._runtime.own_streams)
        self._has_streams = depth <= streams
        self._holds_downloads = streams < min(depth, _STAGES)
        #: Those that hold a slot, and before them at most one that has given its slot up.
        self._flights: deque[_Flight] = deque()
        self._landed: deque[_Flight] = deque()
        #: The one that the caller is waiting for.
        self._wanted: _Flight | None = None
        #: The tasks of a step that raised.
        self._stranded: Collector | None = None
        #: What ended the feeding, once something has.
        self._ending: BaseException | None = None
        self._news = anyio.Event()

    def __aiter__(self) -> _Results:
        return self

    async def __anext__(self) -> Any:
        await checkpoint_if_cancelled()
        while not self._landed and not self._flights:
            if self._ending is not None:
                try:  # A local would tie the error, and so the caller's last result, in a cycle.
                    raise self._ending
                finally:
                    self._ending = StopAsyncIteration()
            self._news = anyio.Event()
            await self._news.wait()
        flight = self._wanted = (self._landed or self._flights)[0]
        try:
            # A timeout around one result is not the end of all interest, so nothing is given up.
            await self._finish(flight)
        finally:
            self._wanted = None
        self._land(flight)
        self._landed.popleft()
        try:
            raise_first(self._runtime.engine, flight.tasks.futures())
        except StopAsyncIteration as error:
            raise not_the_end(error, _CULPRIT) from error
        await cancel_shielded_checkpoint()  # The next batch goes in before the caller gets busy.
        return self._map(flight.downloads, _result_of)

    async def _finish(self, flight: _Flight) -> None:
        for future in reversed(flight.tasks.futures()):
            if not future._finished:
                await wait(self._runtime.engine, future)

    def _land(self, flight: _Flight) -> None:
        if self._flights and self._flights[0] is flight:
            self._landed.append(self._flights.popleft())
            self._slots.release()

    async def _take_slot(self) -> None:
        if not self._slots.value and self._flights:
            # Waking with the caller, not after it, saves a turn of a loop that may be busy.
            await self._finish(oldest := self._flights[0])
            if self._wanted is oldest:
                self._land(oldest)
        await self._slots.acquire()

    async def _feed(self) -> None:
        try:
            while True:
                early = self._looks_ahead and not self._slots.value
                if not early:
                    await self._take_slot()
                batch = await self._pull()
                if batch is END:
                    self._ending = StopAsyncIteration()
                    return
                readers = await self._start(batch, early)
                del batch
                self._news.set()
                if self._feeder.refills:
                    await wait_for_all(self._runtime.engine, readers)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            self._ending = not_the_end(error, _CULPRIT)
        finally:
            self._news.set()

    async def _pull(self) -> Any:
        feeder = self._feeder
        feeder.wanted = 1
        if self._thread is None:
            await feeder.pull(self._source)
        else:
            feeder.turns.tell()
            await feeder.turns.until(lambda: feeder.ready)
        feeder.wanted = 0
        if feeder.ready[0].error is not None:
            raise cast(BaseException, feeder.ready.popleft().error)
        return feeder.ready.popleft().batch

    async def _start(self, batch: Any, early: bool) -> list[Future]:
        """Submit one batch. Return the futures that read the source's arrays."""
        readers: list[Future] = []
        blocks: list[int] = []
        with collecting(self._runtime) as tasks:
            self._stranded = tasks
            if early and not self._slots.value and self._flights:
                batch = self._move(batch, partial(self._upload_early, readers, blocks), early)
            if early:
                await self._take_slot()
            batch = self._move(batch, partial(self._upload, readers, blocks))
            returned = self._step(*batch) if isinstance(batch, tuple) else self._step(batch)
            if inspect.iscoroutine(returned):
                returned = await returned
            del batch
            results = self._map(returned, self._download)
        self._stranded = None
        self._flights.append(_Flight(tasks, results, blocks))
        return readers

    def _move(self, batch: Any, move: _Upload, early: bool = False) -> Any:
        """Return a batch with each host array moved, unless `move` declines."""

        mover = _Mover(self._runtime.scope, move)
        mover.only_dense = early
        if self._deep:
            return mover.move(batch)

        def part(value: Any) -> Any:
            array = move(mover, value, "a batch") if isinstance(value, np.ndarray) else None
            return value if array is None else array

        return tuple(map(part, batch)) if isinstance(batch, tuple) else part(batch)

    def _map(self, returned: Any, convert: Callable[[Any, Spot], Any]) -> Any:
        # Fresh, since the step may use its list again for the next batch.
        return transform(returned, convert, "the result", deep=self._deep, fresh=True)

    def _upload_early(
        self, readers: list[Future], blocks: list[int], _: Mover, part: NDArray[Any], label: object
    ) -> Array | None:
        """Upload into the oldest batch's memory, after that batch, if the step has let go of it.

        The depth and the memory stay the same, but the copy engine need not wait for the loop.
        """
        runtime, oldest = self._runtime, self._flights[0]
        scope = runtime.admit()
        state, source = scope.state, copyable(runtime, "pipeline", label, part, READ)
        for serial in oldest.blocks:
            block = state.allocator.take_over(serial, source.nbytes, oldest.tasks.futures())
            if block is not None:
                view = View(
                    block.address, source.shape, None, source.dtype, state.number, block.tracker
                )
                steps = runtime.copier.plan_copy([(view, source)], "upload", state.number)
                # It would wait on a compute stream, so there must be one for each batch.
                steps[-1].after_completion = not self._has_streams
                if self._feeder.refills and self._has_streams:
                    readers += upload_lent(scope, view, source)
                else:
                    readers.append(runtime.submit_steps(scope, "upload", steps))
                blocks.append(block.serial)
                return Array(state, view, block)
        return None

    def _upload(
        self,
        readers: list[Future],
        blocks: list[int],
        mover: Mover,
        part: NDArray[Any],
        label: object,
    ) -> Array:
        runtime = self._runtime
        scope = runtime.admit()
        source = copyable(runtime, "pipeline", label, part, READ)
        array = mover.place(source, label)
        if array._allocation is not None:
            blocks.append(array._allocation.serial)
        if self._feeder.refills and not runtime.check:
            readers += upload_lent(scope, array._view, source)
        else:
            readers.append(self._sched.copy(array, part, name="upload"))
        return array

    def _download(self, returned: Any, spot: Spot) -> Any:
        if not isinstance(returned, Array):
            moves = self._deep and (isinstance(returned, Task) or is_downloaded(returned))
            return self._sched.to_host(returned, name="download") if moves else returned
        runtime = self._runtime
        scope = runtime.admit()
        result = self._pinned.take(returned)
        row = runtime.row("download")
        if result is None:
            found = Downloads(runtime, row.name, returned, str(spot))
            result = found.result
            row.extend(runtime.copier.plan_downloads(found.pairs, row.name))
        else:
            COPY.plan(row, scope, (result, returned))
        if self._holds_downloads and scope.stream == ANY_STREAM:
            # Queued behind its kernel, it would take a compute stream that a later batch needs.
            steps = row.steps()
            steps[0].after_completion = True
            row.replace(steps)
        runtime.submit(row, scope)
        return result

    async def _clean_up(self, patient: bool) -> None:
        groups = [flight.tasks for flight in (*self._landed, *self._flights)] + [self._stranded]
        futures = [future for group in groups if group is not None for future in group.futures()]
        engine = self._runtime.engine
        self._flights.clear()
        self._landed.clear()
        self._ending = StopAsyncIteration()
        engine.cancel(futures)
        engine.failures.give_up(futures)
        with anyio.CancelScope(shield=True):
            if self._thread is not None:
                await self._thread.close()
            else:
                iterator = self._source.iterator
                self._source.drop()
                if inspect.isasyncgen(iterator):
                    await iterator.aclose()
        if patient:
            await wait_for_all(engine, futures)


@asynccontextmanager
async def pipeline(
    sched: Submitter,
    runtime: Runtime,
    step: Callable[..., Any],
    batches: Any,
    depth: int,
    deep: bool,
) -> AsyncIterator[AsyncIterator[Any]]:
    results = _Results(sched, runtime, step, batches, depth, deep)
    passing: BaseException | None = None
    try:
        async with anyio.create_task_group() as feeder:
            feeder.start_soon(results._feed)
            if results._thread is not None:
                feeder.start_soon(results._thread.lend)
            try:
                yield results
            except BaseException as error:
                passing = error  # Kept from the task group, which would wrap it.
            feeder.cancel_scope.cancel()
    except BaseException as error:
        passing = error if passing is None else passing
    if passing is None and not isinstance(results._ending, Exception):
        passing = results._ending  # An interrupt is not lost just because the caller had left.
    await results._clean_up(patient=passing is None or isinstance(passing, Exception))
    if passing is not None:
        raise passing


def _result_of(value: Any, _: Spot) -> Any:
    return value.result() if isinstance(value, Task) else value
