"""Lets other libraries use our arrays, after the tasks that write them."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from .._backends import Backend
from .._engine import ANY_STREAM, READ, WRITES, Writer
from .._memory import View
from .._runtime import CapturingError, Context, handle_of
from . import dlpack as capsules

if TYPE_CHECKING:
    from .array import Array

_NO_ORDERING: Final = -1


class Operand(NamedTuple):
    """An array among a task's arguments."""

    view: View
    mode: int
    #: For messages, such as `argument 2`.
    label: str
    #: Whether it lies in a pool block.
    padded: bool = False


class Running(NamedTuple):
    """The user's function that a worker is in."""

    context: Context
    operands: Sequence[Operand]
    #: `None` unless its dependencies are only ordered before this stream, not complete.
    stream: int | None
    #: What its exports need until the task ends.
    keep: list[object]


class _Recorded:
    """An event, which is recycled when this is dropped."""

    def __init__(self, backend: Backend, event: Any) -> None:
        self._backend = backend
        self.event = event

    def __del__(self) -> None:
        self._backend.recycle(self.event)


class _Inside(threading.local):
    running: Running | None = None


inside: Final = _Inside()


def dlpack_device(array: Array) -> tuple[int, int]:
    kind = array._state.context.runtime.backend.dlpack_type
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
    context = array._state.context
    running = _running(array)
    with _refusing_capture():
        owner = _keeper(array, running)
        if running is not None:
            if running.stream is not None and consumer is not None:
                _order_after_stream(running, running.stream, consumer)
        elif consumer is not None:
            # What is finished needs no edge, and so may be used in a capture.
            if _issued_writers(array):
                number = array._state.number
                target = context.runtime.external.stream(consumer, number)
                context.engine.handoff(array._view.accesses(READ)[0], number, target)
        elif device[0] == capsules.CPU and (writers := _issued_writers(array)):
            raise _must_wait(writers[0])
    versioned = max_version is not None and max_version[0] >= 1
    readonly = _is_readonly(array, running)
    return capsules.make_capsule(array._view, owner, device, versioned, readonly)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    context, view = array._state.context, array._view
    backend = context.runtime.backend
    if backend.dlpack_type not in (capsules.CUDA, capsules.ROCM):
        raise AttributeError(f"an array of {array.device} has no __cuda_array_interface__")
    running = _running(array)
    # This protocol's consumers hold the array itself.
    array._export = array._export or _keeper(array, running)[1]
    stream = _stream_after_writers(array) if running is None else running.stream
    interface = {
        "version": 3,
        "shape": view.shape,
        "typestr": view.dtype.str,
        "strides": None if view.contiguous else view.strides,
        "data": (view.address if view.nbytes else 0, _is_readonly(array, running)),
        "stream": None if stream is None else context.streams[stream].handle,
    }
    if view.dtype.names:
        interface["descr"] = view.dtype.descr
    return interface


def _running(array: Array) -> Running | None:
    running = inside.running
    return running if running is not None and running.context is array._state.context else None


def _keeper(array: Array, running: Running | None) -> tuple[Array, Any]:
    """Return what keeps an export's memory allocated, even past closing."""
    if running is None:
        array._state.context.require_open()
        if getattr(array._view.owner, "ends_on_closing", False):
            raise BufferError("a module's global is exported only inside a task; or copy it")
    allocation = array._allocation
    return array, allocation and allocation.cache.export(allocation)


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


def _issued_writers(array: Array) -> list[Writer]:
    """Return the unfinished writers, if an event stands for each."""
    context = array._state.context
    if not array.nbytes:
        return []
    (access,) = array._view.accesses(READ)
    writers, failure = context.engine.writers(access)
    context.require_open()
    for writer in writers:
        if writer.stream == ANY_STREAM:
            raise _must_wait(writer)
    if failure is None and context.check:
        failure = context.engine.writers(access.shadow())[1]
    if failure is not None:
        cause = context.engine.seen(failure)
        raise BufferError(f"{failure.name} did not write the array") from cause
    return writers


def _stream_after_writers(array: Array) -> int | None:
    writers = _issued_writers(array)  # At most one for each stream.
    if len(writers) > 1 or (writers and writers[0].external):
        bridges = array._state.context.runtime.bridges
        return bridges.after(array._state.number, array._view.accesses(READ)[0])
    return writers[0].stream if writers else None


def _order_after_stream(running: Running, number: int, consumer: int) -> None:
    runtime = running.context.runtime
    backend, (device, _, stream) = runtime.backend, runtime.streams[number]
    if consumer == backend.stream_handle(stream):
        return
    with backend.bound(device):
        if backend.is_capturing(stream):  # The function's own capture, which the edge joins.
            target = backend.foreign_stream(device, consumer)
        else:
            target = runtime.external.stream(consumer, device)
        recorded = _Recorded(backend, backend.record(stream))
        running.keep.append(recorded)
        backend.wait(target, recorded.event)


@contextmanager
def _refusing_capture() -> Iterator[None]:
    try:
        yield
    except CapturingError as error:
        raise BufferError(*error.args) from None


def _must_wait(writer: Writer) -> BufferError:
    name = "a task" if writer.future is None else writer.future._name
    return BufferError(f"{name} has yet to write the array; await it before the export")
