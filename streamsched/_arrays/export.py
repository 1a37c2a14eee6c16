"""Lets other libraries use our arrays, after the tasks that use them."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Final, cast

from .._backends import DEFAULT_STREAMS, Backend
from .._engine import ANY_STREAM, FENCE, READ, WRITES, Access, Blocker
from .._memory import Export, is_extension
from .._runtime import CapturingError, Consumer, Consumers, Stream, Use, handle_of, owner_of
from . import dlpack as capsules
from .borrowed import Borrowed
from .libraries import TORCH
from .native import make_capsule, publish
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
    kind = array._state.runtime.backend.dlpack_type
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
    if sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "torch":
        _refuse_reversed(array)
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
        owner = owner, _use(array, running, consumer, stream, not readonly)
    return make_capsule(array._view, owner, *device, versioned, readonly)


def cuda_array_interface(array: Array) -> dict[str, Any]:
    runtime, view = array._state.runtime, array._view
    backend = runtime.backend
    if backend.dlpack_type not in (capsules.CUDA, capsules.ROCM):
        raise AttributeError(f"an array of {array.device} has no __cuda_array_interface__")
    running = _running(array)
    if sys.modules.get("torch"):  # It asks from C++, so nothing tells whether it is the one.
        _refuse_reversed(array)
    # This protocol's consumers hold the array itself.
    array._export = array._export or _keeper(array, running)
    readonly, stream = _is_readonly(array, running), None if running is None else running.stream
    theirs = _DEFAULT_STREAM
    if running is None and view.nbytes:
        access, blockers, reader = _to_follow(array, can_order=True)
        readonly |= reader is not None
        number = _stream_after(array, access, blockers)
        stream = None if number is None else runtime.streams[number]
        # PyTorch ignores the stream that we name, and goes on with its own.
        if (current := TORCH.current_handle(array.device.index)) is not None:
            theirs = current
            readonly |= not _order_consumer(array, theirs, may_be_readonly=True)
    handle = None if stream is None else stream.handle
    # Numba goes on using ours.
    for used in {_DEFAULT_STREAM, theirs, handle or _DEFAULT_STREAM}:
        consumer = Consumer((array._state.number, used), None, not readonly)
        lasting_use(array, consumer, orders_tasks=running is None and used != handle)
    interface = {
        "version": 3,
        "shape": view.shape,
        "typestr": _typestr(array),
        "strides": None if view.contiguous else view.strides,
        "data": (view.address if view.nbytes else 0, readonly),
        "stream": handle or None,
    }
    if view.dtype.names:
        interface["descr"] = view.dtype.descr
    return interface


def record_stream(array: Array, stream: Any) -> None:
    runtime, handle = array._state.runtime, handle_of(stream)
    runtime.require_open()
    devices = runtime.devices_of(stream, array._state.number)
    runtime.backend.foreign_stream(devices[0], handle)  # It raises if there are none.
    for device in devices:
        owner = owner_of(stream, runtime.states[device].device)
        lasting_use(array, Consumer((device, handle), owner, may_write=False))


def lasting_use(array: Array, consumer: Consumer, orders_tasks: bool = True) -> None:
    """Note a stream that may use an array for as long as its memory lasts."""
    if array.nbytes and (consumers := _consumers(array)) is not None:
        consumers.streams[consumer.key] = consumer.keep or consumers.streams.get(consumer.key)
        if orders_tasks:
            consumers.add(consumer, array._view.access())


def outlive_closing(array: Array) -> Array:
    """Keep an array's memory, and let it be exported, even once its scheduler has closed."""
    array._export = True  # It may be closing already.
    array._export = _keeper(array, None) or True
    return array


def _require_alive(array: Array) -> None:
    runtime = array._state.runtime
    if not array._export or runtime.engine.fault is not None:
        runtime.require_open()


def _typestr(array: Array) -> str:
    """Some of `ml_dtypes` have one that NumPy cannot read back."""
    dtype = array.dtype
    return f"|V{dtype.itemsize}" if is_extension(dtype) else dtype.str


def _consumers(array: Array) -> Consumers | None:
    """Return those of an array's memory. A module's global has none, since it is never reused."""
    runtime, allocation, owner = array._state.runtime, array._allocation, array._view.owner
    if allocation is not None:
        fresh = Consumers(runtime.external)
        return cast(Consumers, allocation.cache.consumers.setdefault(allocation.serial, fresh))
    if isinstance(owner, Borrowed):
        owner.consumers = owner.consumers or Consumers(runtime.external)
        return owner.consumers
    return None


def _use(
    array: Array, running: Running | None, handle: int | None, stream: Any, may_write: bool
) -> Use:
    runtime, device = array._state.runtime, array._state.number
    if running is None or running.stream is None or not _is_same(handle, running.stream.handle):
        key = device, handle or _DEFAULT_STREAM
        consumer = Consumer(key, owner_of(stream, array.device), may_write)
        # One that asks for no ordering gets none.
        access = None if handle is None else array._view.access().without_owner()
        return Use(runtime.external, partial(_consumers, array), consumer, access)

    def unless_covered() -> Consumers | None:
        """The task's own event follows its work. What outlives the function is used elsewhere."""
        return None if inside.running is running else _consumers(array)

    return Use(runtime.external, unless_covered, _caller(running, device))


def _is_same(handle: int | None, other: int | None) -> bool:
    return handle == other or (handle in DEFAULT_STREAMS and other in DEFAULT_STREAMS)


def _caller(running: Running, device: int) -> Consumer:
    stream = running.caller
    return Consumer((device, (stream and stream.handle) or _DEFAULT_STREAM), stream, True)


def outlive_function(array: Array, running: Running, holder: list[object]) -> None:
    """Make a whole export of a capsule with this holder, which was meant for a function only."""
    holder.append(_keeper(array, running))
    if running.stream is not None and array.nbytes:
        consumer = _caller(running, array._state.number)
        holder.append(Use(running.runtime.external, partial(_consumers, array), consumer))


def _running(array: Array) -> Running | None:
    """Return the function that this thread is in, which must have declared the array."""
    running, view = inside.running, array._view
    if running is None or running.runtime is not array._state.runtime:
        return None
    start, stop = view.bounds
    spans = (one.view.bounds for one in running.overlapping(view))
    if view.nbytes and not any(first <= start and stop <= last for first, last in spans):
        raise BufferError(
            f"{array!r} is not among this task's arrays, so other tasks could be using it; "
            "pass it as an argument, or name it in uses="
        )
    return running


def _refuse_reversed(array: Array) -> None:
    view = array._view
    if any(
        stride < 0 and length > 1 for stride, length in zip(view.strides, view.shape, strict=True)
    ):
        raise BufferError(
            "PyTorch would end the process on a reversed slice; export it forwards, and flip() that"
        )


def _keeper(array: Array, running: Running | None) -> Export | None:
    """Return what keeps an export's memory allocated, even past closing."""
    if running is None:
        _require_alive(array)
        if getattr(array._view.owner, "ends_on_closing", False):
            raise BufferError("a module's global is exported only inside a task; or copy it")
    publish(array)
    allocation = array._allocation
    return allocation and Export(allocation)


def _is_readonly(array: Array, running: Running | None) -> bool:
    if running is None or array._readonly:
        return array._readonly
    modes = [operand.mode for operand in running.overlapping(array._view)]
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
    runtime = array._state.runtime

    def stuck(blockers: list[Blocker]) -> Blocker | None:
        return next((one for one in blockers if one.stream == ANY_STREAM or not can_order), None)

    (reading,) = array._view.accesses(READ)
    writers, failure = runtime.engine.blockers(reading)
    _require_alive(array)
    if failure is None and runtime.check:
        failure = runtime.engine.blockers(reading.shadow())[1]
    if (writer := stuck(writers)) is not None:
        raise _must_wait(writer, "write")
    if failure is not None:
        cause = runtime.engine.failures.see(failure)
        raise BufferError(f"{failure.name} did not write the array") from cause
    if array._readonly:
        return reading, writers, None
    writing = reading.with_mode(FENCE)
    users = runtime.engine.blockers(writing)[0]
    reader = stuck(users)
    return (writing, users, None) if reader is None else (reading, writers, reader)


def _order_consumer(array: Array, consumer: int | None, may_be_readonly: bool) -> bool:
    """Make a consumer follow the array's tasks, and return whether it may then write."""
    runtime, number = array._state.runtime, array._state.number
    access, blockers, reader = _to_follow(array, can_order=consumer is not None)
    if reader is not None and not may_be_readonly:
        raise _must_wait(reader, "read")
    # What is finished needs no edge, and so may be used in a capture.
    if blockers and consumer is not None:
        try:
            target = runtime.external.stream(consumer, number)
        except CapturingError:
            if not may_be_readonly or runtime.engine.blockers(access.with_mode(READ))[0]:
                raise
            return False
        runtime.engine.streams.handoff(access, number, target)
    return reader is None


def _stream_after(array: Array, access: Access, blockers: list[Blocker]) -> int | None:
    # There is at most one for each stream.
    if len(blockers) > 1 or (blockers and blockers[0].external):
        return array._state.runtime.bridges.after(array._state.number, access)
    return blockers[0].stream if blockers else None


def _order_after_stream(running: Running, own: Stream, consumer: int) -> None:
    runtime, device = running.runtime, running.device
    backend, stream = runtime.backend, own._native
    if _is_same(consumer, own.handle):
        return
    with runtime.engine.bound(device):
        if backend.is_capturing(stream):  # The function's own capture, which the edge joins.
            target = backend.foreign_stream(device, consumer)
        else:
            target = runtime.external.stream(consumer, device)
        recorded = _Recorded(backend, backend.record(stream))
        running.keep.append(recorded)
        backend.wait(target, recorded.event)


def _must_wait(blocker: Blocker, verb: str) -> BufferError:
    name = "a task" if blocker.future is None else blocker.future._name
    advice = "sched.join()" if name in ("to_device", "zeros", "a task") else "that task"
    return BufferError(f"{name} has yet to {verb} the array; await {advice} before the export")
