"""Takes in other libraries' arrays, after the work that produces them."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from .._backends import HOST
from .._engine import FENCE, Future
from .._memory import Allocation, View, is_extension
from .._runtime import Consumer, DeviceState, Runtime, handle_of
from . import dlpack
from .array import Array, checked_dtype
from .borrowed import Borrowed
from .export import lasting_use
from .libraries import Library, library_of
from .native import publish

_Found = tuple[DeviceState, dlpack.Description, object, Future | None]


def wrap(runtime: Runtime, obj: Any) -> Array:
    if isinstance(obj, Array) and obj._state.runtime is runtime:
        return obj
    array, ready = alias(runtime, obj)
    if ready is not None:
        for access in array._view.accesses(FENCE):
            runtime.engine.fence(access, [ready])
        if (library := library_of(obj)) is not None:
            stream = library.current_stream(array.device.index)
            lasting_use(array, Consumer((array._state.number, handle_of(stream)), stream, True))
    return array


def located(runtime: Runtime, library: Library, obj: Any) -> tuple[DeviceState, View]:
    """Return the bytes of a library's array, as whatever else names them is tracked."""
    state, found, owner = _locate(runtime, library, obj, raw=True)
    if (array := _among_ours(runtime, found)) is not None:
        return array._state, array._view
    return state, View(*found[:4], state.number, runtime.address_tracker, owner)


def alias(runtime: Runtime, obj: Any) -> tuple[Array, Future | None]:
    """Return an array over another library's, and the end of the work queued on that, if any."""
    _refuse_hidden_values(obj)
    state, found, holders, ready = _describe(runtime, obj)
    array = _tracked(state, found, holders)
    if ready is not None:
        runtime.engine.hold_until(ready, array)
    return array, ready


def is_foreign_device_array(obj: Any) -> bool:
    kind = type(obj)
    if hasattr(kind, "__dlpack_device__") and not isinstance(obj, Array | np.ndarray):
        return bool(obj.__dlpack_device__()[0] not in dlpack.ON_HOST)
    return not isinstance(obj, Array) and hasattr(obj, "__cuda_array_interface__")


def _refuse_hidden_values(obj: Any) -> None:
    """An export gives only bytes, and drops a mask, or PyTorch's flag for a lazy sign."""
    if isinstance(obj, np.ma.MaskedArray):
        raise TypeError("cannot wrap a masked array, which would lose its mask; pass its filled()")
    for flag in ("neg", "conj"):
        if hasattr(obj, f"resolve_{flag}") and getattr(obj, f"is_{flag}")():
            raise ValueError(
                f"cannot wrap a tensor whose bytes lack its {flag}(); pass tensor.resolve_{flag}()"
            )


def _describe(runtime: Runtime, obj: Any) -> _Found:
    state, on_host = runtime.scope.state, runtime.backend.dlpack_type == dlpack.CPU
    if on_host and isinstance(obj, np.ndarray):  # Its DLPack lacks many of its dtypes.
        obj = np.asarray(obj)  # A subclass's attributes could say anything.
        address, readonly = obj.__array_interface__["data"]
        dtype = checked_dtype(obj.dtype)
        found = dlpack.Description(address, obj.shape, obj.strides, dtype, readonly)
        return state, found, obj, None
    if (library := library_of(obj)) is not None:
        state, found, _ = _locate(runtime, library, obj, raw=False)
        return state, found, obj, runtime.external.follow(library, state.number)
    if hasattr(obj, "__dlpack__") and hasattr(obj, "__dlpack_device__"):
        try:
            return _from_dlpack(runtime, obj)
        except (BufferError, TypeError, ValueError):
            # DLPack has no dates and no structs, which the older protocols have.
            interface = _offer(
                obj, "__array_interface__" if on_host else "__cuda_array_interface__"
            )
            if interface is None:
                raise
        if on_host:
            return state, _read_interface(obj, interface), obj, None
    elif (interface := getattr(obj, "__cuda_array_interface__", None)) is None:
        raise TypeError(
            f"wrap takes an object with __dlpack__ or __cuda_array_interface__, "
            f"not {type(obj).__name__}"
        )
    return _from_interface(runtime, obj, interface)


def _locate(
    runtime: Runtime, library: Library, obj: Any, raw: bool
) -> tuple[DeviceState, dlpack.Description, object]:
    index, *layout, owner = library.locate(obj, raw)
    is_gpu = runtime.backend.dlpack_type in (dlpack.CUDA, dlpack.ROCM)
    state = _state(runtime, [one.device.index for one in runtime.states if is_gpu], index)
    return state, dlpack.Description._make([*layout, False]), owner


def _offer(obj: Any, protocol: str) -> Any:
    try:
        return getattr(obj, protocol)
    except Exception:  # Its DLPack error then says as much.
        return None


def _from_dlpack(runtime: Runtime, obj: Any) -> _Found:
    kind, index = map(int, obj.__dlpack_device__())
    kind = dlpack.CUDA if kind == dlpack.CUDA_MANAGED else kind
    kind = dlpack.CPU if kind in dlpack.ON_HOST else kind
    if kind != runtime.backend.dlpack_type:
        where = "host memory; use sched.to_device" if kind == dlpack.CPU else f"device type {kind}"
        raise ValueError(f"cannot wrap for {runtime.states[0].device}: the array is in {where}")
    if kind == dlpack.CPU:
        capsule = _capsule(obj, None)
        return runtime.scope.state, dlpack.describe(capsule), capsule, None
    state = _state(runtime, [state.device.index for state in runtime.states], index)
    capsule, ready = runtime.bridges.follow(state.number, partial(_capsule, obj))
    return state, dlpack.describe(capsule), capsule, ready


def _capsule(obj: Any, stream: int | None) -> Any:
    try:
        return obj.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # It predates versioned capsules.
        return obj.__dlpack__(stream=stream)


def _from_interface(runtime: Runtime, obj: Any, interface: Any) -> _Found:
    state = runtime.scope.state
    if runtime.backend.dlpack_type not in (dlpack.CUDA, dlpack.ROCM):
        raise ValueError(f"cannot wrap a GPU array for {state.device}")
    found, stream = _read_interface(obj, interface), interface.get("stream")
    if stream == 0:
        raise ValueError("__cuda_array_interface__ forbids stream 0")
    if found.address:
        with runtime.engine.bound(state.number):
            number = runtime.backend.device_of_address(found.address)
        state = _state(runtime, list(range(len(runtime.states))), number)
    ready = None
    if stream is not None:
        stream = handle_of(stream)
        device = runtime.external.device_of(stream)
        step = runtime.external.record(stream, state.number if device is None else device)
        ready = runtime.engine.submit("wrap", [step])
    return state, found, obj, ready


def _read_interface(obj: Any, interface: Any) -> dlpack.Description:
    own = getattr(obj, "dtype", None)
    try:
        if interface.get("mask") is not None:
            raise ValueError("it is of a masked array")
        if not isinstance(interface["data"], tuple | list):
            raise TypeError("its data is no address")
        address, readonly = interface["data"]
        address = operator.index(address or 0)
        if not 0 <= address < 1 << 63:
            raise ValueError(f"{address:#x} is no address")
        shape, strides = interface["shape"], interface.get("strides")
        shape = tuple(map(operator.index, shape))
        strides = None if strides is None else tuple(map(operator.index, strides))
        typestr, descr = interface["typestr"], interface.get("descr") or [("",)]
        # The protocol gives bfloat16 and its like as mere bytes.
        if isinstance(own, np.dtype) and typestr[1:] in (own.str[1:], f"V{own.itemsize}"):
            dtype = own if own.kind == "V" or is_extension(own) else np.dtype(typestr)
        elif any(field[0] for field in descr):
            dtype = np.lib.format.descr_to_dtype(descr)  # It keeps padding out of the fields.
        else:
            dtype = np.dtype(typestr)
    except (AttributeError, LookupError, TypeError, ValueError, SyntaxError) as error:
        raise ValueError(f"cannot wrap by this array interface: {error}") from None
    return dlpack.Description(address, shape, strides, checked_dtype(dtype), bool(readonly))


def _state(runtime: Runtime, numbers: list[int], number: int | None) -> DeviceState:
    if number is None or number not in numbers:
        ours = runtime.device_names
        raise ValueError(f"the array is not on this scheduler's {ours}")
    return runtime.states[numbers.index(number)]


def _tracked(state: DeviceState, found: dlpack.Description, holders: object) -> Array:
    """Return an array that is tracked with whatever else names the same memory."""
    runtime = state.runtime
    if min(found.shape, default=0) < 0:
        raise ValueError(f"cannot wrap an array of shape {found.shape}")
    if not found.address and 0 not in found.shape:
        raise ValueError("cannot wrap an array that has no memory behind it")
    if (array := _among_ours(runtime, found)) is not None:
        return array
    on_host = runtime.backend.dlpack_type == dlpack.CPU
    owner = Borrowed(runtime, holders, on_host)
    # To a back end that is strict about it, the host's memory is no device's.
    device = HOST if on_host and not runtime.backend.copies_pageable else state.number
    view = View(*found[:4], device, runtime.address_tracker, owner)
    owner.bounds, owner.dtype = view.bounds, view.dtype
    array = Array(state, view, None, found.readonly)
    publish(array)  # Its owner knows the address already.
    return array


def _among_ours(runtime: Runtime, found: dlpack.Description) -> Array | None:
    for keeper, extent in runtime.addresses.find(found.address, own_only=True):
        if extent.home is not None:
            block = keeper if isinstance(keeper, Allocation) else None
            view = View(*found[:4], extent.device, extent.tracker, None if block else keeper)
            if not extent.start <= view.bounds[0] <= view.bounds[1] <= extent.stop:
                raise ValueError("cannot wrap an array that reaches outside the one that it is of")
            return Array(runtime.states[extent.home], view, block, found.readonly)
    return None
