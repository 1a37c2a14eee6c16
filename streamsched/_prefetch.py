"""Uploads a loop's batches ahead of it, through a scheduler of its own."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, Final, Generic, Self, TypeVar, overload

import anyio
import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, outlive_closing, view_of_host
from ._calls import Mover, copyable, uploads, values
from ._containers import Spot, transform
from ._engine import READ, Future, start_thread
from ._pipeline import END, check_batches, not_the_end, refills, upload_lent
from ._runtime import (
    Semaphore,
    collecting,
    context_for_thread,
    is_blocking,
    is_on_loop,
    off_loop,
    raise_first,
    run_blocking,
    wait_for_all,
)
from ._scheduler import Scheduler
from ._torch import devices, tensors

T = TypeVar("T")
K = TypeVar("K")
_Upload = tuple[Array, NDArray[Any]]

#: Seconds that stopping waits for a source that is in the middle of a batch, and for one to close.
_PULL_PATIENCE: Final = 0.25
_CLOSE_PATIENCE: Final = 10.0


@overload
def prefetch(
    batches: Iterable[NDArray[Any]] | AsyncIterable[NDArray[Any]],
    device: Any = "auto",
    *,
    depth: int = 2,
) -> Prefetcher[Array]: ...
@overload
def prefetch(
    batches: Iterable[Mapping[K, NDArray[Any]]] | AsyncIterable[Mapping[K, NDArray[Any]]],
    device: Any = "auto",
    *,
    depth: int = 2,
) -> Prefetcher[Mapping[K, Array]]: ...
@overload
def prefetch(
    batches: Iterable[T] | AsyncIterable[T], device: Any = "auto", *, depth: int = 2
) -> Prefetcher[T]: ...
def prefetch(batches: Any, device: Any = "auto", *, depth: int = 2) -> Prefetcher[Any]:
    """Iterate over batches that are loaded and uploaded up to `depth` ahead, on another thread.

    Each keeps its shape, with tensors as tensors on the device and NumPy arrays as `Array`s.
    """
    check_batches(batches)
    depth = values.count("depth", depth)
    return Prefetcher(batches, Scheduler(_chosen(device), streams=1), depth)


def _chosen(device: Any) -> Any:
    """A process that has put its model on a GPU wants its batches there too."""
    torch = sys.modules.get("torch")
    is_free = isinstance(device, str) and device == "auto" and not os.getenv("STREAMSCHED_DEVICE")
    return torch.device("cuda") if is_free and torch and torch.cuda.is_initialized() else device


class Prefetcher(Generic[T]):
    """One pass over the batches. Dropping it ends its threads, and lets go of the source."""

    def __init__(self, batches: Any, sched: Scheduler, depth: int) -> None:
        self._batches = batches
        self._feed = _Feed(batches, sched, depth)
        self._stop = weakref.finalize(self, self._feed.stop)

    def __len__(self) -> int:
        return len(self._batches)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        batch: T = END
        try:
            batch = run_blocking(self._feed.take())
        finally:
            if batch is END:  # A traceback would keep this, and the source's workers with it.
                self._stop()
        if batch is END:
            raise StopIteration
        return batch

    async def __anext__(self) -> T:
        batch: T = await self._feed.take()
        if batch is END:
            raise StopAsyncIteration
        return batch


class _Tensor:
    """Stands for a tensor until the consumer's thread makes one, for its current stream."""

    def __init__(self, array: Array, dtype: Any, order: list[int]) -> None:
        self.array, self.dtype, self.order = array, dtype, order
        self.made: Any = None

    def make(self) -> Any:
        if self.made is None:
            tensor = sys.modules["torch"].from_dlpack(self.array)
            tensor = tensor if tensor.dtype == self.dtype else tensor.view(self.dtype)
            moved = self.order != sorted(self.order)
            self.made = tensor.permute(*np.argsort(self.order)) if moved else tensor
        return self.made


class _Feed:
    """Its thread owns the source and the scheduler. Consumers meet it at the semaphores."""

    def __init__(self, batches: Any, sched: Scheduler, depth: int) -> None:
        self._batches, self._sched, self._depth = batches, sched, depth
        self._is_async = isinstance(batches, AsyncIterable) and not isinstance(batches, Iterable)
        self._refills = refills(batches)
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopped = self._pulling = False
        #: Each batch with its uploads, and then `END` or an error.
        self._queue: deque[Any] = deque()

    # The consumer's side

    async def take(self) -> Any:
        if self._thread is None and not self._stopped:
            if self._is_async and is_blocking():
                raise TypeError("the batches are an async iterable; use async for")
            token = anyio.lowlevel.current_token() if self._is_async else None
            await off_loop(partial(self._start, token))
        if self._stopped:
            return END
        await self._ready.acquire()
        item = self._queue.popleft()
        try:
            if not isinstance(item, tuple):
                self._post(END)
                if item is END:
                    return END
                raise item
            try:
                await wait_for_all(self._runtime.engine, item[1])
            except BaseException:
                self._queue.appendleft(item)  # A timeout loses no batch.
                self._ready.release()
                raise
            self._room.release()
            raise_first(self._runtime.engine, item[1])
            return transform(item[0], lambda one, _: one.make() if type(one) is _Tensor else one)
        finally:
            del item

    def stop(self) -> None:
        self._stopped, self._batches = True, None
        thread = self._thread
        if thread is None or self._runtime.engine.forked:
            return
        self._room.release()
        self._stopping.release()
        if thread is not threading.current_thread() and not is_on_loop():
            thread.join(_PULL_PATIENCE)
            if not self._pulling:
                thread.join(_CLOSE_PATIENCE)

    def _start(self, token: Any) -> None:
        with self._starting:
            if self._thread is None:
                self._runtime = self._sched._open()
                engine = self._runtime.engine
                self._room, self._ready = Semaphore(engine, self._depth), Semaphore(engine)
                self._stopping = Semaphore(engine)
                run = partial(context_for_thread().run, self._run, token)
                self._thread = start_thread("prefetch", run)

    # The source's side

    def _run(self, token: Any) -> None:
        try:
            with self._sched, self._runtime.backend.bound(0):
                # A failing source withdraws none of the uploads before it.
                try:
                    if token is None:
                        run_blocking(self._from_iterable())
                    else:
                        anyio.from_thread.run(self._from_async_iterable, token=token)
                except BaseException as error:
                    self._post(not_the_end(error, "the source"))
        except Exception as error:
            self._post(error)
        self._post(END)

    async def _from_iterable(self) -> None:
        iterator = await off_loop(partial(iter, self._batches))
        try:
            await self._feed(lambda: off_loop(partial(next, iterator, END)))
        finally:
            if inspect.isgenerator(iterator):
                iterator.close()
            iterator = iter(())  # A loader's workers end when its iterator goes.

    async def _from_async_iterable(self) -> None:
        iterator = aiter(self._batches)

        async def feed() -> None:
            try:
                await self._feed(partial(anext, iterator, END))
            except Exception as error:  # Kept from the task group, which would wrap it.
                self._post(not_the_end(error, "the source"))
            self._stopping.release()

        async with anyio.create_task_group() as group:
            group.start_soon(feed)
            await self._stopping.acquire()
            group.cancel_scope.cancel()
        if inspect.isasyncgen(iterator):
            await iterator.aclose()

    async def _feed(self, pull: Callable[[], Awaitable[Any]]) -> None:
        while True:
            await self._room.acquire()
            if self._stopped:
                return
            self._pulling = True
            try:
                batch = await pull()
            finally:
                self._pulling = False
            if batch is END or self._stopped:
                return
            batch, placed = self._place(batch)
            await wait_for_all(self._runtime.engine, self._upload(batch, placed))
            del batch, placed

    def _place(self, batch: Any) -> tuple[Any, list[_Upload]]:
        placed: list[_Upload] = []
        known: dict[int, tuple[object, object]] = {}

        def place(source: NDArray[Any], spot: Spot) -> Array:
            view = copyable(self._runtime, "prefetch", spot, source, READ)
            placed.append(
                (
                    Mover(self._runtime.scope, "prefetch").place(view, spot),
                    np.asarray(source).view(),
                )
            )
            return outlive_closing(placed[-1][0])

        def move(leaf: Any, spot: Spot) -> object:
            if not tensors.is_tensor(leaf):
                return place(leaf, spot) if uploads.is_host_data(leaf) else leaf
            if not leaf.is_cpu:
                return leaf
            torch = sys.modules["torch"]
            device = devices.theirs(self._sched.current_device, f"prefetch: {spot}")
            if type(leaf) is not torch.Tensor or leaf.requires_grad or not tensors.is_dense(leaf):
                return leaf.to(device, copy=True)  # There is more to it than its bytes.
            order = sorted(range(leaf.ndim), key=lambda axis: -leaf.stride(axis))
            order = sorted(order) if leaf.is_contiguous() else order  # Keeps channels_last.
            return _Tensor(
                place(tensors.array_over(tensors.resolved(leaf), True).transpose(order), spot),
                leaf.dtype,
                order,
            )

        def convert(leaf: object, spot: Spot) -> object:
            if id(leaf) not in known:
                known[id(leaf)] = leaf, move(leaf, spot)
            return known[id(leaf)][1]

        return transform(batch, convert, "batch", fresh=True), placed

    def _upload(self, batch: Any, placed: list[_Upload]) -> list[Future]:
        """Queue a batch, and return what must end before the source may go on."""
        runtime, readers = self._runtime, []
        with collecting(runtime) as tasks:
            for array, source in placed:
                if self._refills and not _is_alone(source):
                    view = view_of_host(runtime, source)
                    readers += upload_lent(runtime.admit(), array, view)
                else:
                    self._sched.copy(array, source, name="upload")
        self._post((batch, tasks.futures()))
        return readers

    def _post(self, item: object) -> None:
        self._queue.append(item)
        self._ready.release()


def _is_alone(view: NDArray[Any]) -> bool:
    """Whether nothing else holds a view's memory, so that the source cannot refill it."""
    owned = type(view.base) is np.ndarray and view.base.flags.owndata
    return owned and sys.getrefcount(view.base) == 2 and not weakref.getweakrefcount(view.base)
