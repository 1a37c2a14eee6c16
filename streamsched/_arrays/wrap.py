"""Takes in other libraries' arrays, after the work that produces them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._backends import HOST
from .._engine import FENCE, Future, SerialWorker
from .._memory import View
from .._runtime import Context, DeviceState
from . import dlpack
from .array import Array, checked_dtype


class _Borrowed:
    """Keeps foreign memory allocated. Freeing it may wait for the device, so the janitor does."""

    def __init__(self, holders: object, janitor: SerialWorker | None) -> None:
        self._holders = [holders]
        self._janitor = janitor

    def __del__(self) -> None:
        if self._janitor is not None:
            self._janitor.put(self._holders.clear)


def wrap(context: Context, obj: Any) -> Array:
    if isinstance(obj, Array) and obj._state.context is context:
        return obj
    _refuse_lazy_signs(obj)
    if hasattr(obj, "__dlpack__") and hasattr(obj, "__dlpack_device__"):
        state, found, holders, ready = _from_dlpack(context, obj)
    elif (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        state, found, holders, ready = _from_interface(context, obj, interface)
    else:
        raise TypeError(
            f"wrap takes an object with __dlpack__ or __cuda_array_interface__, "
            f"not {type(obj).__name__}"
        )
    array = _alias(state, found, holders)
    if ready is not None:
        context.engine.hold_until(ready, array)
        for access in array._view.accesses(FENCE):
            context.engine.fence(access, [ready])
    return array


def is_foreign_device_array(obj: Any) -> bool:
    kind = type(obj)
    if hasattr(kind, "__dlpack_device__") and not isinstance(obj, Array | np.ndarray):
        return bool(obj.__dlpack_device__()[0] not in dlpack.ON_HOST)
    return not isinstance(obj, Array) and hasattr(obj, "__cuda_array_interface__")


def _refuse_lazy_signs(obj: Any) -> None:
    """PyTorch can negate or conjugate a tensor with a flag alone, which an export drops."""
    for flag in ("neg", "conj"):
        if hasattr(obj, f"resolve_{flag}") and getattr(obj, f"is_{flag}")():
            raise ValueError(
                f"cannot wrap a tensor whose bytes lack its {flag}(); pass tensor.resolve_{flag}()"
            )


_Found = tuple[DeviceState, dlpack.Description, object, Future | None]


def _from_dlpack(context: Context, obj: Any) -> _Found:
    runtime = context.runtime
    backend = runtime.backend
    kind, index = map(int, obj.__dlpack_device__())
    kind = dlpack.CUDA if kind == dlpack.CUDA_MANAGED else kind
    kind = dlpack.CPU if kind in dlpack.ON_HOST else kind
    if kind != backend.dlpack_type:
        where = "host memory; use sched.to_device" if kind == dlpack.CPU else f"device type {kind}"
        raise ValueError(f"cannot wrap for {context.states[0].device}: the array is in {where}")
    if kind == dlpack.CPU:
        if isinstance(obj, np.ndarray):  # NumPy does not export the dtypes of ml_dtypes.
            address, readonly = obj.__array_interface__["data"]
            dtype = checked_dtype(obj.dtype)
            found = dlpack.Description(address, obj.shape, obj.strides, dtype, readonly)
            return context.scope.state, found, obj, None
        capsule = _capsule(obj, None)
        return context.scope.state, dlpack.describe(capsule), capsule, None
    state = _state(context, [state.device.index for state in context.states], index)
    capsule, ready = runtime.bridges.follow(state.number, partial(_capsule, obj))
    return state, dlpack.describe(capsule), capsule, ready


def _capsule(obj: Any, stream: int | None) -> Any:
    try:
        return obj.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # It predates versioned capsules.
        return obj.__dlpack__(stream=stream)


def _from_interface(context: Context, obj: Any, interface: dict[str, Any]) -> _Found:
    runtime, state = context.runtime, context.scope.state
    if runtime.backend.dlpack_type not in (dlpack.CUDA, dlpack.ROCM):
        raise ValueError(f"cannot wrap a GPU array for {state.device}")
    if interface.get("mask") is not None:
        raise ValueError("cannot wrap a masked array")
    stream = interface.get("stream")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ forbids stream 0")
    address, readonly = interface["data"]
    descr = interface.get("descr") or [("",)]
    dtype = checked_dtype(descr if any(field[0] for field in descr) else interface["typestr"])
    strides = interface.get("strides")
    shape = tuple(interface["shape"])
    found = dlpack.Description(address or 0, shape, strides and tuple(strides), dtype, readonly)
    if address:
        with runtime.backend.bound(state.number):
            number = runtime.backend.device_of_address(address)
        state = _state(context, list(range(len(context.states))), number)
    ready = None
    if stream is not None:
        device = runtime.external.device_of(stream)
        step = runtime.external.record(stream, state.number if device is None else device)
        ready = context.engine.submit("wrap", [step])
    return state, found, obj, ready


def _state(context: Context, numbers: list[int], number: int | None) -> DeviceState:
    if number is None or number not in numbers:
        ours = context.device_names
        raise ValueError(f"cannot wrap an array that is not on this scheduler's {ours}")
    return context.states[numbers.index(number)]


def _alias(state: DeviceState, found: dlpack.Description, holders: object) -> Array:
    """Return an array that is tracked with whatever else names the same memory."""
    runtime = state.context.runtime
    layout = found.address, found.shape, found.strides, found.dtype
    for home in state.context.states:
        block = home.allocator.exported(found.address)
        if block is not None:
            return Array(home, View(*layout, home.number, block.tracker), block, found.readonly)
    on_host = runtime.backend.dlpack_type == dlpack.CPU
    tracker = runtime.host_tracker if on_host else runtime.external_tracker
    owner = _Borrowed(holders, None if on_host else runtime.janitor)
    # To a back end that is strict about it, the host's memory is no device's.
    device = HOST if on_host and not runtime.backend.copies_pageable else state.number
    return Array(state, View(*layout, device, tracker, owner), None, found.readonly)
