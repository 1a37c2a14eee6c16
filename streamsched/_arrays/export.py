"""Lets other libraries use our arrays, after the tasks that use them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Final

from .._backends import Backend
from .._engine import ANY_STREAM, FENCE, READ, WRITES, Access, Blocker
from .._memory import Export
from .._runtime import CapturingError, handle_of, owner_of
from . import dlpack as capsules
from .addresses import publish
from .borrowed import Borrowed
from .consumers import Consumers, Use
from .operand import Running, inside

if TYPE_CHECKING:
    from .array import Array

_NO_ORDERING: Final = -1
_DEFAULT_STREAM: Final = 0


class _Recorded:
    """An event, which is recycled when this is dropped."""

    def __init__(self, backend: Backend, event: Any) -> None:
        self._backend = backend
        self.event = event

    def __del__(self) -> None:
        self._backend.recycle(self.event)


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
    running = _running(array)
    versioned = max_version is not None and max_version[0] >= 1
    readonly = versioned and _is_readonly(array, running)  # The old form has no flags.
    owner: object = array, _keeper(array, running)
    try:
        if running is not None:
            if running.stream is not None and consumer is not None:
                _order_after_stream(running, running.stream, consumer)
        elif array.nbytes and (consumer is not None or device[0] == capsules.CPU):
            readonly |= not _order_consumer(array, consumer, may_be_readonly=versioned)
    except CapturingError as error:
        raise BufferError(*error.args) from None
    if device[0] != capsules.CPU and array.nbytes:
        owner = owner, _use(array, running, consumer or _DEFAULT_STREAM, stream)
    return capsules.make_capsule(array._view, owner, device, versioned, readonly)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    context, view = array._state.context, array._view
    backend = context.runtime.backend
    if backend.dlpack_type not in (capsules.CUDA, capsules.ROCM):
        raise AttributeError(f"an array of {array.device} has no __cuda_array_interface__")
    running = _running(array)
    # This protocol's consumers hold the array itself.
    array._export = array._export or _keeper(array, running)
    readonly, stream = _is_readonly(array, running), None if running is None else running.stream
    if running is None and view.nbytes:
        access, blockers, reader = _to_follow(array, can_order=True)
        readonly |= reader is not None
        stream = _stream_after(array, access, blockers)
    handle = None if stream is None else context.streams[stream].handle
    if (consumers := _consumers(array)) is not None:
        # PyTorch ignores the stream that we name, and Numba goes on using it.
        for used in {_DEFAULT_STREAM, handle or _DEFAULT_STREAM}:
            consumers.streams.setdefault((array._state.number, used))
    interface = {
        "version": 3,
        "shape": view.shape,
        "typestr": _typestr(array),
        "strides": None if view.contiguous else view.strides,
        "data": (view.address if view.nbytes else 0, readonly),
        "stream": handle,
    }
    if view.dtype.names:
        interface["descr"] = view.dtype.descr
    return interface


def record_stream(array: Array, stream: Any) -> None:
    context, handle = array._state.context, handle_of(stream)
    context.require_open()
    devices = context.devices_of(stream, array._state.number)
    context.runtime.backend.foreign_stream(devices[0], handle)  # It raises if there are none.
    if (consumers := _consumers(array)) is not None:
        owner = owner_of(stream, array.device)
        consumers.streams.update({(device, handle): owner for device in devices})


def outlive_closing(array: Array) -> Array:
    """Keep an array's memory, and let it be exported, even once its scheduler has closed."""
    array._export = _keeper(array, None) or True
    return array


def _require_alive(array: Array) -> None:
    context = array._state.context
    if not array._export or context.engine.fault is not None:
        context.require_open()


def _typestr(array: Array) -> str:
    """Some of `ml_dtypes` have one that NumPy cannot read back."""
    dtype = array.dtype
    return f"|V{dtype.itemsize}" if capsules.is_extension(dtype) else dtype.str


def _consumers(array: Array) -> Consumers | None:
    """Return those of an array's memory. A module's global has none, since it is never reused."""
    runtime, allocation, owner = array._state.context.runtime, array._allocation, array._view.owner
    if allocation is not None:
        found: Consumers = allocation.cache.consumers.setdefault(
            allocation.serial, Consumers(runtime)
        )
        return found
    if isinstance(owner, Borrowed):
        owner.consumers = owner.consumers or Consumers(runtime)
        return owner.consumers
    return None


def _use(array: Array, running: Running | None, handle: int, stream: Any) -> Use:
    streams = array._state.context.streams
    if running is None or running.stream is None or handle != streams[running.stream].handle:
        key = array._state.number, handle
        return Use(partial(_consumers, array), key, owner_of(stream, array.device))

    def unless_covered() -> Consumers | None:
        """The task's own event follows its work. What outlives the function is used elsewhere."""
        return None if inside.running is running else _consumers(array)

    return Use(unless_covered, (array._state.number, _DEFAULT_STREAM))


def _running(array: Array) -> Running | None:
    running = inside.running
    return running if running is not None and running.context is array._state.context else None


def _keeper(array: Array, running: Running | None) -> Export | None:
    """Return what keeps an export's memory allocated, even past closing."""
    if running is None:
        _require_alive(array)
        if getattr(array._view.owner, "ends_on_closing", False):
            raise BufferError("a module's global is exported only inside a task; or copy it")
    publish(array)
    allocation = array._allocation
    return allocation and allocation.cache.export(allocation)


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


def _to_follow(array: Array, can_order: bool) -> tuple[Access, list[Blocker], Blocker | None]:
    """Return how a consumer is ordered, and the unfinished tasks that it must follow for that.

    If it cannot be made to follow some reader, that comes last, and the consumer must not write.
    """
    context = array._state.context

    def stuck(blockers: list[Blocker]) -> Blocker | None:
        return next((one for one in blockers if one.stream == ANY_STREAM or not can_order), None)

    (reading,) = array._view.accesses(READ)
    writers, failure = context.engine.blockers(reading)
    _require_alive(array)
    if failure is None and context.check:
        failure = context.engine.blockers(reading.shadow())[1]
    if (writer := stuck(writers)) is not None:
        raise _must_wait(writer, "write")
    if failure is not None:
        cause = context.engine.seen(failure)
        raise BufferError(f"{failure.name} did not write the array") from cause
    if array._readonly:
        return reading, writers, None
    writing = reading.with_mode(FENCE)
    users = context.engine.blockers(writing)[0]
    reader = stuck(users)
    return (writing, users, None) if reader is None else (reading, writers, reader)


def _order_consumer(array: Array, consumer: int | None, may_be_readonly: bool) -> bool:
    """Make a consumer follow the array's tasks, and return whether it may then write."""
    context, number = array._state.context, array._state.number
    access, blockers, reader = _to_follow(array, can_order=consumer is not None)
    if reader is not None and not may_be_readonly:
        raise _must_wait(reader, "read")
    # What is finished needs no edge, and so may be used in a capture.
    if blockers and consumer is not None:
        try:
            target = context.runtime.external.stream(consumer, number)
        except CapturingError:
            if not may_be_readonly or context.engine.blockers(access.with_mode(READ))[0]:
                raise
            return False
        context.engine.handoff(access, number, target)
    return reader is None


def _stream_after(array: Array, access: Access, blockers: list[Blocker]) -> int | None:
    # There is at most one for each stream.
    if len(blockers) > 1 or (blockers and blockers[0].external):
        return array._state.context.runtime.bridges.after(array._state.number, access)
    return blockers[0].stream if blockers else None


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


def _must_wait(blocker: Blocker, verb: str) -> BufferError:
    name = "a task" if blocker.future is None else blocker.future._name
    return BufferError(f"{name} has yet to {verb} the array; await it before the export")
