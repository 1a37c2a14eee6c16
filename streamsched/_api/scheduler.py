"""The scheduler: every call that a user makes."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Final, Self, TypeVar

import anyio
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._backends.device import Device
from .._errors import ClosedError, DeviceLostError
from .._plan.tracker import OVERWRITE
from .._run.checks import Operand, checked
from .._run.failures import report
from .._run.node import Node, host_node
from .._run.runtime import Runtime
from .._run.waiting import wait, wait_for_all
from . import closing, copies, functions, kernel, memory, values
from .array import Array, allocate, checked_dtype, checked_shape
from .context import Collector, Context, Scope, capture_of
from .discovery import resolve
from .graph import Graph
from .kernel import Kernel, Module
from .memory import MemoryStatistics
from .operands import Arguments, copyable
from .pipeline import pipeline
from .stream import Stream, handle_of
from .task import After, Group, Task, name_of, needs_of, record, withdraw_all
from .trace import Trace
from .wrap import wrap

T = TypeVar("T")

_Source = str | os.PathLike[str]
_Shape = int | Sequence[int]
_Memory = Array | NDArray[Any]

# The marks of `wait_for_capacity`, unless half of `max_pending` or of `memory_limit` is less.
_TASK_MARK: Final = 1024
_BYTE_MARK: Final = 1 << 30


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


class Scheduler:
    """Runs copies, kernels and functions on a pool of streams, as if one by one, in order.

    It belongs to one event loop. Use it with `async with`, or end it with `aclose`.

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
    ) -> None:
        self._streams = None if streams is None else values.positive("streams", streams)
        self._max_pending = values.positive("max_pending", max_pending)
        self._close_timeout = values.seconds("close_timeout", close_timeout)
        self._devices = resolve(device)
        self._limits = [values.memory_limit(memory_limit, one) for one in self._devices]
        self._options = bool(check), bool(host_fallback)
        self._traced = bool(trace)
        self._context: Context | None = None
        #: Guards `_context` until it is set, and `_closed`.
        self._opening = threading.Lock()
        self._closed = False
        self._turnstile = anyio.Lock()

    # Opening and closing

    async def __aenter__(self) -> Self:
        if self._context is None:
            await anyio.to_thread.run_sync(self._open)
        self._open().require_usable()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._close(error)

    async def aclose(self) -> None:
        """Wait for all tasks, free what was not exported, and raise any failure nobody saw."""
        await self._close(None)

    # Tasks

    def launch(
        self,
        kernel: Kernel,
        *args: Any,
        grid: _Shape,
        block: _Shape,
        shared_memory: int = 0,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Run a kernel on the device of its arrays. `grid` counts blocks, and `block` threads."""
        context = self._context or self._open()
        scope = context.admit()
        if not isinstance(kernel, Kernel):
            raise TypeError(f"launch takes a Kernel from compile, not {type(kernel).__name__}")
        launcher = kernel._launcher
        if launcher.context is not context:
            raise ValueError(f"{launcher.name} belongs to another scheduler; compile it again")
        node = launcher.node(args, grid, block, shared_memory, scope.site)
        if name is not None:
            node.name = name_of(name, "")
        if scope is context.outermost and after is None and not context.check:
            node.counted = True
            context.engine.submit(node)
            return Task(context, node)
        operands = launcher.operands(args) if context.check else ()
        return self._submit(node, scope, needs_of(context, scope, after), operands, args)

    def copy(
        self,
        dst: _Memory | Sequence[_Memory],
        src: _Memory | Sequence[_Memory],
        *,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Copy between any two arrays of equal shape and dtype, or between two lists of them.

        Host arrays are borrowed until the task ends.
        """
        context = self._open()
        scope = context.admit()
        needs = needs_of(context, scope, after)
        node, operands = copies.copy(context, scope, dst, src, name_of(name, "copy"))
        return self._submit(node, scope, needs, operands, (dst, src))

    def fill(
        self, dst: _Memory, value: Any, *, after: After = None, name: str | None = None
    ) -> Task[None]:
        """Set every element of an array."""
        context = self._open()
        scope = context.admit()
        needs = needs_of(context, scope, after)
        view = copyable(context, "fill", "the destination", dst, OVERWRITE).view
        element = values.element(value, view.dtype)
        node = context.runtime.copier.fill(view, element, name_of(name, "fill"), scope.site.number)
        return self._submit(node, scope, needs, (), dst)

    def to_host(
        self, array: Array, *, after: After = None, name: str | None = None
    ) -> Task[NDArray[Any]]:
        """Download into a new NumPy array."""
        context = self._open()
        scope = context.admit_live("to_host")
        needs = needs_of(context, scope, after)
        return self._submit(copies.download(context, array, name_of(name, "to_host")), scope, needs)

    def run_on_host(
        self, fn: Callable[..., T], *args: Any, after: After = None, name: str | None = None
    ) -> Task[T]:
        """Run `fn(*args)` on a worker thread once its dependencies are complete."""
        context = self._open()
        scope = context.admit_live("run_on_host")
        name = name_of(name, functions.function_name("run_on_host", fn))
        arguments = Arguments(context, name, args)
        node = functions.host_function(context, name, fn, arguments)
        needs = needs_of(context, scope, after)
        return self._submit(node, scope._replace(lane=None), needs, arguments.operands)

    def run_on_stream(
        self, fn: Callable[..., T], *args: Any, after: After = None, name: str | None = None
    ) -> Task[T]:
        """Run `fn(stream, *args)` on a worker thread, to enqueue another library's work.

        The device is bound and the stream reserved. The task ends when that work does.
        """
        context = self._open()
        scope = context.admit_live("run_on_stream")
        name = name_of(name, functions.function_name("run_on_stream", fn))
        arguments = Arguments(context, name, args)
        node = functions.stream_function(context, scope, name, fn, arguments)
        return self._submit(node, scope, needs_of(context, scope, after), arguments.operands)

    def record(self, stream: Any, *, after: After = None, name: str | None = None) -> Task[None]:
        """Return a task that ends when the work now on another library's stream is complete."""
        context = self._open()
        scope = context.admit_live("record")
        needs, name = needs_of(context, scope, after), name_of(name, "record")
        foreign, handle = context.runtime.foreign, handle_of(stream)
        devices = context.devices_of(stream, scope.site.number)
        node, *others = marks = [foreign.record(handle, device, name) for device in devices]
        for mark in marks:
            mark.keep = stream
        if needs or others:
            # The foreign stream itself must not be made to wait for them.
            for mark in marks:
                context.engine.submit(mark)
            node, needs = host_node(name), (*marks, *needs)
        return self._submit(node, scope._replace(lane=None), needs)

    # Waiting

    async def join(self) -> None:
        """Wait for everything submitted so far, then raise any failure that nobody saw."""
        context = self._open()
        context.refuse_capture("join")
        engine = context.engine
        if engine.forked:
            context.require_open()
        with engine.lock:
            nodes = [node for node in engine.live if node.counted]
        await wait_for_all(context.progress, nodes)
        del nodes
        with engine.lock:
            failures = engine.ledger.take()
        report(failures)

    async def wait_for_capacity(self) -> None:
        """Wait, first come first served, until there is room for more work.

        That is while fewer than 1,024 tasks are unfinished, and they borrow or keep alive less than
        1 GiB; or half of `max_pending` and of `memory_limit`, where that is less.
        """
        context = self._open()
        engine = context.engine
        tasks = min(_TASK_MARK, max(self._max_pending // 2, 1))
        nbytes = min(_BYTE_MARK, sum(limit or math.inf for limit in self._limits) / 2)
        async with self._turnstile:
            while True:
                context.require_usable()
                with engine.lock:
                    context.runtime.collect()
                    if engine.pending < tasks and engine.held_bytes < nbytes:
                        return
                    relief = engine.next_relief()
                await wait(context.progress, relief)

    # Scopes

    @contextmanager
    def group(self) -> Iterator[Group]:
        """Collect this async task's submissions. An exception withdraws those not yet issued."""
        context = self._open()
        context.refuse_capture("group")
        scope, collector = context.scope, Collector()
        groups = tuple(group for group in scope.groups if group.is_mine())
        try:
            with context.entered(scope._replace(groups=(*groups, collector))):
                yield Group(context, collector.nodes)
        except BaseException:
            withdraw_all(context, collector.nodes)
            raise
        finally:
            collector.owner = None

    @contextmanager
    def on(self, place: Device | Stream | str | None) -> Iterator[None]:
        """Say where this async task's new arrays and tasks go.

        Tasks put on one stream this way also run in order.
        """
        context = self._open()
        with context.entered(context.scope_on(place)):
            yield

    @property
    def current_device(self) -> Device:
        return self._devices[0] if self._context is None else self._context.scope.site.device

    @property
    def current_stream(self) -> Stream | None:
        """The stream that `on` has named, if any."""
        lane = None if self._context is None else self._context.scope.lane
        return None if lane is None else self.streams[lane.id]

    # Memory

    def empty(self, shape: _Shape, dtype: DTypeLike) -> Array:
        """Return an uninitialised array on the current device."""
        context = self._open()
        context.require_usable()
        element = checked_dtype(dtype)
        return allocate(context.scope.site, checked_shape(shape, element), element)

    def zeros(self, shape: _Shape, dtype: DTypeLike) -> Array:
        """Return a new array on the current device, with its fill submitted."""
        context = self._open()
        scope = context.admit()
        array = self.empty(shape, dtype)
        view = array._view
        node = context.runtime.copier.fill(
            view, bytes(view.dtype.itemsize), "zeros", scope.site.number
        )
        self._submit(node, scope, (), (), array)
        return array

    def to_device(self, host: ArrayLike) -> Array:
        """Return a new array, with the upload of a snapshot of `host` submitted.

        The snapshot is taken on this thread, so for big inputs prefer `empty` and `copy`.
        """
        context = self._open()
        scope = context.admit_live("to_device")
        array, node, needs = copies.upload(context, scope, host)
        self._submit(node, scope, needs)
        return array

    async def pinned(self, shape: _Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised page-locked array, whose copies need no staging."""
        element = checked_dtype(dtype)
        return await memory.pinned(self._open(), checked_shape(shape, element), element)

    def is_pinned(self, array: _Memory) -> bool:
        """Return whether an array lies in this scheduler's page-locked host memory."""
        return memory.is_pinned(self._open(), array)

    def wrap(self, obj: Any) -> Array:
        """Return another library's device array as an `Array`, ordered after its producer."""
        context = self._open()
        context.require_usable()
        context.refuse_capture("wrap")
        return wrap(context, obj)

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
        return await kernel.compile_module(self._open(), source, names, options, link)

    async def load_module(self, image: _Source | bytes) -> Module:
        """Load PTX, a cubin or an AMD code object. Its kernels take scalars as NumPy scalars."""
        return await kernel.load_module(self._open(), image)

    # Graphs and pipelines

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record this async task's launches, copies and fills instead of running them."""
        context = self._open()
        context.require_usable()
        context.refuse_capture("another capture")
        collector = Collector()
        graph = Graph(context, collector)
        try:
            with context.entered(context.scope._replace(capture=collector)):
                yield graph
        finally:
            collector.owner = None
        graph._build()

    def replay(self, graph: Graph, *, after: After = None, name: str | None = None) -> Task[None]:
        """Run a captured graph as one task."""
        context = self._open()
        scope = context.admit_live("replay")
        if not isinstance(graph, Graph):
            raise TypeError(f"replay takes a Graph from capture, not {type(graph).__name__}")
        if graph._context is not context:
            raise ValueError("the graph belongs to another scheduler")
        needs = needs_of(context, scope, after)
        return self._submit(graph._node(name_of(name, "replay")), scope, needs)

    def pipeline(
        self,
        step: Callable[..., Any],
        batches: Iterable[Any] | AsyncIterable[Any],
        depth: int = 3,
    ) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
        """Upload each batch, call `step` on it and download what that returns, `depth` at a time.

        The block gets an async iterator over the results, in order.
        """
        self._open().admit_live("pipeline")
        if not callable(step):
            raise TypeError(f"step is a function, not {type(step).__name__}")
        if not isinstance(batches, Iterable | AsyncIterable) and not hasattr(
            batches, "__getitem__"
        ):
            raise TypeError(f"batches is an iterable, not {type(batches).__name__}")
        return pipeline(self, step, batches, values.positive("depth", depth))

    # Looking in

    @property
    def devices(self) -> list[Device]:
        return list(self._devices)

    @property
    def streams(self) -> list[Stream]:
        """The streams of each device in turn, compute streams first."""
        return list(self._open().streams)

    @property
    def fault(self) -> DeviceLostError | None:
        """The error that ended the device, if one has."""
        death = None if self._context is None else self._context.engine.death
        return death.error if death and isinstance(death.error, DeviceLostError) else None

    @property
    def trace(self) -> Trace:
        return Trace(self._open())

    def statistics(self) -> Statistics:
        if self._context is None:
            return Statistics(0, 0, 0, 0, 0, 0, 0, 0)
        engine = self._context.engine
        with engine.lock:
            tasks = engine.submitted, engine.completed, engine.failed, engine.cancelled
            calls = engine.issuer.records, engine.issuer.waits, engine.issuer.queries
            return Statistics(*tasks, engine.pending, *calls)

    def __repr__(self) -> str:
        names = ", ".join(map(str, self._devices))
        return f"<Scheduler on {names}{', closed' if self._closed else ''}>"

    def _open(self) -> Context:
        """Open the devices on first use. `async with` does this off the loop."""
        if self._context is None:
            with self._opening:
                if self._context is None:
                    self._context = self._new_context()
        return self._context

    def _new_context(self) -> Context:
        if self._closed:
            raise ClosedError("the scheduler is closed")
        backend = self._devices[0]._platform.open(self._devices)
        runtime = Runtime(backend, self._streams or backend.default_streams, self._limits)
        if self._traced:
            runtime.engine.issuer.tracer.start()
        return Context(runtime, self._max_pending, *self._options)

    async def _close(self, passing: BaseException | None) -> None:
        self._closed = True
        if self._context is not None:
            await closing.close(self._context, self._close_timeout, passing)

    def _submit(
        self,
        node: Node,
        scope: Scope,
        needs: tuple[Node, ...],
        operands: Sequence[Operand] = (),
        keep: object = None,
    ) -> Task[Any]:
        context = self._open()
        capture = capture_of(scope)
        if capture is not None:
            record(capture, node, needs, keep)
            return Task(context, node)
        if context.check and operands:
            node = checked(context.runtime, context.pin(node, scope), operands)
        else:
            context.pin(node, scope)
        context.submit(node, scope, needs)
        return Task(context, node)
