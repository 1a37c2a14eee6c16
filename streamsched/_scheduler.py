"""The scheduler: every call that a user makes."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Final, Literal, Protocol, Self, TypeVar, cast, overload

from numpy.typing import NDArray

from ._arrays import (
    GUARD,
    Array,
    DType,
    MemoryStatistics,
    checked_dtype,
    checked_shape,
    is_foreign_device_array,
    is_some_array,
    memory,
    view_of,
    wrap,
)
from ._backends import HOST, Device, resolve
from ._calls import (
    ZEROS,
    Launchable,
    Submitter,
    add_checks,
    record,
    run_function,
    uploads,
    values,
)
from ._containers import Spot, is_container, transform
from ._engine import ANY_STREAM, READ, carrier
from ._errors import ClosedError, DeviceLostError
from ._feeds import Batcher, check_batches, pipeline
from ._graphs import Graph, capturing
from ._kernels import Kernel, Module, compile_module, load_module
from ._mirrors import Mirror, mirror
from ._runtime import (
    After,
    Group,
    Options,
    Runtime,
    Stream,
    Task,
    collecting,
    entered,
    off_loop,
    run_blocking,
    scope_at,
    scope_on,
    wait_for_all,
)
from ._torch import devices
from ._trace import Trace
from ._triton import adopt

T = TypeVar("T")
K = TypeVar("K")

_Source = str | os.PathLike[str]
_Shape = int | Sequence[int]
_Batches = Iterable[Any] | AsyncIterable[Any]
_Results = AbstractAsyncContextManager[AsyncIterator[T]]

#: Each stream can have a thread, and a GPU keeps no more than 32 apart.
_MAX_STREAMS: Final = 1024


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


@dataclass(frozen=True)
class Statistics:
    """Counts since the scheduler opened. The last three vary with timing."""

    submitted: int
    completed: int
    failed: int
    cancelled: int
    pending: int
    event_records: int
    stream_waits: int
    event_queries: int


class Scheduler(Submitter):
    """Runs copies, kernels and functions on a pool of streams, as if one by one, in order.

    Use it with `async with` or `with`, or end it with `aclose`. Any thread may submit, and any
    event loop may await.

    Each call that returns a `Task` checks its arguments and returns at once. Dependencies come from
    the bytes that tasks touch; `after=` adds others, and `name=` labels errors and traces.
    """

    def __init__(
        self,
        device: Any = "auto",
        *,
        streams: int | None = None,
        max_pending: int = 100_000,
        memory_limit: float | None = None,
        host_fallback: bool = False,
        close_timeout: float = 30.0,
        check: bool = False,
        trace: bool = False,
        stall_warning: float | None = None,
    ) -> None:
        streams = None if streams is None else values.count("streams", streams, 1, _MAX_STREAMS)
        max_pending = values.count("max_pending", max_pending)
        close_timeout = values.seconds("close_timeout", close_timeout)
        if not (stall_warning := values.seconds("stall_warning", stall_warning)):
            raise ValueError("stall_warning must be above 0, or None for no warning")
        self._devices = resolve(devices.ours(device))
        limits = [values.memory_limit(memory_limit, one) for one in self._devices]
        self._options = Options(
            streams,
            limits,
            max_pending,
            close_timeout,
            stall_warning,
            bool(host_fallback),
            bool(check),
        )
        self._traced = bool(trace)
        #: Guards `_runtime` until it is set, and `_closed`.
        self._opening = threading.RLock()
        self._closed = False

    # Opening and closing

    async def __aenter__(self) -> Self:
        if self._runtime is None:
            await off_loop(self._open)
        self._open().require_usable()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._close(error)

    def __enter__(self) -> Self:
        self._open().require_usable()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        run_blocking(self._close(error))

    async def aclose(self) -> None:
        """Wait for all tasks, free what was not exported, and raise any failure nobody saw."""
        await self._close(None)

    # Tasks

    launch = Submitter.launch
    copy = Submitter.copy
    fill = Submitter.fill
    to_host = Submitter.to_host

    def run_on_host(
        self,
        fn: Callable[..., T],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        uses: Any = None,
        after: After = None,
        name: str | None = None,
    ) -> Task[T]:
        """Run `fn(*args, **kwargs)` on a worker thread once its dependencies are complete."""
        return run_function(
            self._runtime or self._open(), False, fn, (kwargs, uses, *args), after, name
        )

    def run_on_stream(
        self,
        fn: Callable[..., T],
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        uses: Any = None,
        after: After = None,
        name: str | None = None,
    ) -> Task[T]:
        """Run `fn(stream, *args, **kwargs)` on a worker thread, to enqueue another library's work.

        The device is bound and the stream reserved. The task ends when that work does.
        """
        return run_function(
            self._runtime or self._open(), True, fn, (kwargs, uses, *args), after, name
        )

    def record(self, stream: Any, *, after: After = None, name: str | None = None) -> Task[None]:
        """Return a task that ends when the work now on another library's stream is complete."""
        return record(self._open(), stream, after, name)

    # Waiting

    async def join(self) -> None:
        """Wait for everything submitted so far, then raise any failure that nobody saw."""
        runtime = self._open()
        runtime.refuse_capture("join")
        engine = runtime.engine
        if engine.forked:
            runtime.require_open()
        engine.poll()
        await wait_for_all(engine, engine.unfinished())
        if (error := carrier(engine.failures.take())) is not None:
            raise error

    async def wait_for_capacity(self, nbytes: int = 0) -> None:
        """Wait until there is room for more work. Waiters pass by priority, and then in order.

        That is while fewer than 1,024 tasks are unfinished, and they borrow or keep alive less than
        1 GiB; or half of `max_pending` and of `memory_limit`, where that is less.

        With `nbytes`, also wait until the current device can allocate that much. This raises
        `OutOfMemoryError` if it still cannot when no task is left that could free any.
        """
        runtime, nbytes = self._open(), values.count("nbytes", nbytes, 0)
        await runtime.capacity.wait(runtime, nbytes, GUARD if runtime.check else 0)

    # Scopes

    @contextmanager
    def group(self, *, children: bool = False) -> Iterator[Group]:
        """Collect the submissions of this async task, or with no loop of this thread.

        With `children`, also collect those of the async tasks started inside the block, until it
        ends. An exception withdraws those not yet issued.
        """
        runtime = self._open()
        with collecting(runtime, bool(children)) as members:
            yield Group(runtime, members)

    @contextmanager
    def on(self, place: Device | Stream | str | _TorchDevice | None) -> Iterator[None]:
        """Say where this async task's new arrays and tasks go.

        Tasks put on one stream this way also run in order.
        """
        runtime = self._open()
        with entered(runtime, scope_on(runtime, place)):
            yield

    @contextmanager
    def priority(self, level: Literal["high", "normal", "low"]) -> Iterator[None]:
        """Say how urgent this async task's new tasks are. Program order holds all the same.

        Tasks that are held on the host take their streams and workers by priority, and whatever a
        task needs is as urgent as it is. High ones also have a stream to themselves.
        """
        runtime = self._open()
        with entered(runtime, scope_at(runtime, level)):
            yield

    @property
    def current_device(self) -> Device:
        return self._devices[0] if self._runtime is None else self._runtime.scope.state.device

    @property
    def current_stream(self) -> Stream | None:
        """The stream that `on` has named, if any."""
        number = ANY_STREAM if self._runtime is None else self._runtime.scope.stream
        return None if number == ANY_STREAM else self.streams[number]

    # Memory

    empty = Submitter.empty
    to_device = Submitter.to_device

    def zeros(self, shape: _Shape, dtype: DType) -> Array:
        """Return a new array on the current device, with its fill submitted."""
        self._open().admit()
        array = self.empty(shape, dtype)
        self.fill(array, ZEROS, name="zeros")
        return array

    async def pinned(self, shape: _Shape, dtype: DType) -> NDArray[Any]:
        """Return an uninitialised page-locked array, whose copies need no staging."""
        element = checked_dtype(dtype)
        return await memory.pinned(self._open(), checked_shape(shape, element), element)

    def is_pinned(self, array: object) -> bool:
        """Return whether an array lies in this scheduler's page-locked host memory."""
        runtime = self._open()
        view = view_of(runtime, "is_pinned", "the array", array, READ)
        return view.device == HOST and runtime.copier.mover.is_pinned(view)

    @overload
    def wrap(self, obj: dict[K, Any]) -> dict[K, Any]: ...  # type: ignore[overload-overlap]
    @overload
    def wrap(self, obj: list[Any]) -> list[Any]: ...  # type: ignore[overload-overlap]
    @overload
    def wrap(self, obj: object) -> Array: ...
    def wrap(self, obj: Any) -> Any:
        """Return another library's device array as an `Array`, ordered after its producer.

        A container comes back with each of its device arrays wrapped.
        """
        runtime = self._open()
        runtime.require_usable()
        runtime.refuse_capture("wrap")
        if not is_container(obj) or is_some_array(obj):
            return wrap(runtime, obj)
        is_wanted = (
            uploads.is_host_data if runtime.own_addresses is not None else is_foreign_device_array
        )
        return _each(obj, is_wanted, partial(wrap, runtime))

    @overload
    def mirror(self, host: NDArray[Any]) -> Mirror: ...
    @overload
    def mirror(self, host: object) -> Any: ...
    def mirror(self, host: Any) -> Any:
        """Return a mirror of a host array or a memory map, which may be larger than the device.

        Each task's slices are uploaded to where it runs, and stay there while there is room. Until
        the scheduler closes, change the host array only through tasks. A container comes back with
        a mirror of each of its arrays.
        """
        runtime = self._open()
        runtime.require_usable()
        if not is_container(host) or not uploads.is_batch(host):
            return mirror(runtime, host)
        return _each(host, uploads.is_host_data, partial(mirror, runtime))

    def memory_statistics(self) -> MemoryStatistics:
        """Return the figures of the current device."""
        return memory.statistics(self._open())

    async def empty_cache(self) -> None:
        """Give idle blocks back to the driver, which may wait for the device."""
        await memory.empty_cache(self._open())

    # Kernels

    async def compile(self, source: _Source, name: str, *, options: Sequence[str] = ()) -> Kernel:
        """Compile one kernel, such as `"scale<float>"`, from CUDA C++ text or a `Path`."""
        return (await self.compile_module(source, [name], options=options))[name]

    async def compile_module(
        self,
        source: _Source,
        names: Sequence[str],
        *,
        options: Sequence[str] = (),
        link: Sequence[_Source | bytes] = (),
    ) -> Module:
        """Compile kernels that share globals, linked with other sources or images."""
        return await compile_module(self._open(), source, names, options, link)

    async def load_module(self, image: _Source | bytes) -> Module:
        """Load PTX, a cubin or an AMD code object. Its kernels take scalars as NumPy scalars."""
        return await load_module(self._open(), image)

    # Graphs and pipelines

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record this async task's launches, copies, fills and functions, to be replayed."""
        with capturing(self._open()) as graph:
            yield graph

    replay = Submitter.replay

    @overload
    def pipeline(
        self, step: Callable[..., Array], batches: _Batches, depth: int = 3, *, deep: bool = False
    ) -> _Results[NDArray[Any]]: ...
    @overload
    def pipeline(
        self, step: Callable[..., Any], batches: _Batches, depth: int = 3, *, deep: bool = False
    ) -> _Results[Any]: ...
    def pipeline(
        self, step: Callable[..., Any], batches: _Batches, depth: int = 3, *, deep: bool = False
    ) -> _Results[Any]:
        """Upload each batch, call `step` on it and download what that returns, `depth` at a time.

        The block gets an async iterator over the results, in order. With `deep`, batches and
        results are containers, and every array and tensor in them is moved.
        """
        self._open().admit("pipeline")
        if not callable(step):
            raise TypeError(f"step is a function, not {type(step).__name__}")
        check_batches(batches)
        return pipeline(self, self._open(), step, batches, values.count("depth", depth), bool(deep))

    def batched(
        self,
        step: Callable[..., Any],
        *,
        max_size: int = 32,
        depth: int = 2,
        collate: Callable[[list[Any]], Any] | None = None,
        key: Callable[[Any], Hashable] | None = None,
        size: Callable[[Any], int] | None = None,
        isolate: bool = False,
    ) -> Callable[[Any], Task[Any]]:
        """Return a function that takes one request, and whose task resolves to that one's rows.

        Requests gather while `depth` batches are in flight, and never wait for a timer. `step` gets
        each batch on the device, submits tasks, and returns arrays or a task.
        """
        runtime = self._open()
        runtime.admit("batched")
        for name, fn in {"step": step, "collate": collate, "key": key, "size": size}.items():
            if not callable(fn) and (fn is not None or name == "step"):
                raise TypeError(f"{name} is a function, not {type(fn).__name__}")
            if inspect.iscoroutinefunction(fn):
                raise TypeError(f"{name} may be called with no event loop, so it cannot be async")
        limits = values.count("max_size", max_size), values.count("depth", depth)
        return Batcher(self, runtime, step, *limits, collate, key, size, bool(isolate))

    # Looking in

    @property
    def devices(self) -> list[Device]:
        return list(self._devices)

    @property
    def streams(self) -> list[Stream]:
        """The streams of each device in turn, compute streams first.

        Those of the kind `priority` appear once high priority has been asked for.
        """
        runtime = self._open()
        own = runtime.streams[: len(runtime.own_streams)]
        return [one for one in own if one.kind != "priority" or not runtime.unused_urgent]

    @property
    def fault(self) -> DeviceLostError | None:
        """The error that ended the device, if one has."""
        fault = None if self._runtime is None else self._runtime.engine.fault
        return fault.error if fault and isinstance(fault.error, DeviceLostError) else None

    @property
    def trace(self) -> Trace:
        return Trace(self._open())

    def pending(self) -> list[Task[Any]]:
        """Return the unfinished tasks, in program order."""
        if self._runtime is None:
            return []
        self._runtime.engine.poll()
        return cast(list[Task[Any]], self._runtime.engine.unfinished())

    def statistics(self) -> Statistics:
        if self._runtime is None:
            return Statistics(0, 0, 0, 0, 0, 0, 0, 0)
        engine = self._runtime.engine
        look = engine.snapshot()
        tasks = engine.submitted, engine.completed, engine.failed, engine.cancelled, engine.pending
        return Statistics(*tasks, look.records, look.waits, look.queries)

    def __repr__(self) -> str:
        names = ", ".join(map(str, self._devices))
        return f"<Scheduler on {names}{', closed' if self._closed else ''}>"

    def _open(self) -> Runtime:
        """Open the devices on first use. `async with` does this off the loop."""
        while self._runtime is None:
            with self._opening:
                runtime = self._runtime or self._new_runtime()
                # A signal handler may have opened or closed us since. The spare one ends itself.
                if self._runtime is None and not self._closed:
                    self._attach(runtime)
        return self._runtime

    def _adopt(self, kernel: object) -> Launchable:
        """`launch` calls this once for anything but a `Kernel`."""
        return adopt(self._open(), kernel)

    def _new_runtime(self) -> Runtime:
        if self._closed:
            raise ClosedError("the scheduler is closed")
        backend = self._devices[0]._platform.open(self._devices)
        try:
            runtime = Runtime(backend, self._options, add_checks)
        except BaseException:
            backend.close()  # It may not have got as far as undoing anything.
            raise
        if self._traced:
            Trace(runtime).start()
        return runtime

    async def _close(self, passing: BaseException | None) -> None:
        if self._runtime is not None:
            self._runtime.refuse_function()
        with self._opening:
            self._closed = True
        if self._runtime is not None:
            await self._runtime.ending.close(self._runtime, passing)


def _each(container: Any, is_wanted: Callable[[Any], bool], convert: Callable[[Any], Any]) -> Any:
    def one(leaf: Any, spot: Spot) -> Any:
        try:
            return convert(leaf) if is_wanted(leaf) else leaf
        except (TypeError, ValueError, BufferError) as error:
            error.add_note(f"That is {spot}.")
            raise

    return transform(container, one, "batch")
