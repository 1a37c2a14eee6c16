"""Lets other libraries use our arrays, after the tasks that write them."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, NamedTuple, cast

from .._plan.tracker import READ, WRITES
from .._run.checks import Operand
from .._run.foreign import CapturingError
from .._run.node import Node, StreamLane
from . import dlpack as capsules
from .context import Context
from .stream import handle_of

if TYPE_CHECKING:
    from .array import Array

_NO_ORDERING: Final = -1


class Running(NamedTuple):
    """The user's function that a worker is in."""

    context: Context
    operands: Sequence[Operand]
    #: `None` unless its dependencies are only ordered before this lane, not complete.
    lane: StreamLane | None
    #: Events that exports recorded, to be recycled when the task ends.
    events: list[Any]


class _Inside(threading.local):
    running: Running | None = None


inside: Final = _Inside()


def dlpack_device(array: Array) -> tuple[int, int]:
    kind = array._site.context.runtime.backend.dlpack_type
    if kind is None:
        raise BufferError(f"arrays of {array.device} cannot be exported")
    return kind, 0 if kind == capsules.CPU else array.device.index


def dlpack(
    array: Array,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    device = dlpack_device(array)
    if copy or (dl_device is not None and tuple(dl_device) != device):
        raise BufferError(f"an export is never a copy, and stays on {array.device}; use sched.copy")
    consumer = _consumer_stream(device[0], stream)
    context = array._site.context
    running = _running(array)
    with context.engine.lock, _refusing_capture():
        owner = _keeper(array, running)
        if running is not None:
            if running.lane is not None and consumer is not None:
                _order_after_lane(running, running.lane, consumer)
        elif consumer is not None:
            context.runtime.foreign.order(consumer, array._site.number, _issued_writers(array))
        elif device[0] == capsules.CPU and (writers := _issued_writers(array)):
            raise _must_wait(writers[0])
    versioned = max_version is not None and max_version[0] >= 1
    readonly = _is_readonly(array, running)
    return capsules.make_capsule(array._view, owner, device, versioned, readonly)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    context, view = array._site.context, array._view
    backend = context.runtime.backend
    if backend.dlpack_type not in (capsules.CUDA, capsules.ROCM):
        raise AttributeError(f"an array of {array.device} has no __cuda_array_interface__")
    running = _running(array)
    with context.engine.lock:
        # This protocol's consumers hold the array itself.
        array._export = array._export or _keeper(array, running)[1]
        if running is not None:
            lane = running.lane
        else:
            writers = _issued_writers(array)
            lanes = {cast(StreamLane, writer.lane) for writer in writers}
            lane = lanes.pop() if lanes else None
            if lane is not None and (lanes or lane.kind == "foreign"):
                lane = context.runtime.bridges.after(array._site.number, writers)
    interface = {
        "version": 3,
        "shape": view.shape,
        "typestr": view.dtype.str,
        "strides": None if view.contiguous else view.strides,
        "data": (view.address if view.nbytes else 0, _is_readonly(array, running)),
        "stream": None if lane is None else backend.stream_handle(lane.stream),
    }
    if view.dtype.names:
        interface["descr"] = view.dtype.descr
    return interface


def _running(array: Array) -> Running | None:
    running = inside.running
    return running if running is not None and running.context is array._site.context else None


def _keeper(array: Array, running: Running | None) -> tuple[Array, Any]:
    """Return what keeps an export's memory allocated, even past closing."""
    if running is None:
        array._site.context.require_open()
        if getattr(array._view.owner, "ends_on_closing", False):
            raise BufferError("a module's global is exported only inside a task; or copy it")
    lease = array._lease
    return array, None if lease is None else lease.heap.export(lease)


def _is_readonly(array: Array, running: Running | None) -> bool:
    if running is None or array._readonly:
        return array._readonly
    modes = [operand.mode for operand in running.operands if operand.view.overlaps(array._view)]
    return bool(modes) and not any(mode & WRITES for mode in modes)


def _consumer_stream(kind: int, stream: Any) -> int | None:
    """Return the handle to order, by DLPack's rules, or `None` if there is none."""
    if kind == capsules.CPU:
        if stream is not None:
            raise ValueError("a CPU array is exported with stream=None")
        return None
    if stream is None:
        return 1 if kind == capsules.CUDA else 0
    if stream == _NO_ORDERING:
        return None
    handle = handle_of(stream)
    if handle in ((0,) if kind == capsules.CUDA else (1, 2)):
        raise ValueError(f"DLPack forbids stream={handle} on this platform")
    return handle


def _issued_writers(array: Array) -> list[Node]:
    """Return the unfinished writers, if an event stands for each. The caller holds the lock."""
    engine, view = array._site.context.engine, array._view
    writers = engine.writers(view)
    array._site.context.require_open()
    for writer in writers:
        if not writer.released:
            raise _must_wait(writer)
    failure = engine.taint.cause((), view.accesses(READ))
    if failure is not None:
        raise BufferError(f"{failure.name} did not write the array") from engine.seen(failure)
    return writers


def _order_after_lane(running: Running, lane: StreamLane, consumer: int) -> None:
    runtime = running.context.runtime
    backend = runtime.backend
    if consumer == backend.stream_handle(lane.stream):
        return
    with backend.bound(lane.device):
        if backend.is_capturing(lane.stream):  # The function's own capture, which the edge joins.
            stream = backend.foreign_stream(lane.device, consumer)
        else:
            stream = runtime.foreign.stream(consumer, lane.device)
        running.events.append(backend.record(lane.stream))
        backend.wait(stream, running.events[-1])


@contextmanager
def _refusing_capture() -> Iterator[None]:
    try:
        yield
    except CapturingError as error:
        raise BufferError(*error.args) from None


def _must_wait(writer: Node) -> BufferError:
    return BufferError(f"{writer.name} has yet to write the array; await it before the export")
