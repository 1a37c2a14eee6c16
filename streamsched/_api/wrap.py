"""Takes in other libraries' arrays, after the work that produces them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._backends.commands import HOST
from .._run.node import RETIRED, Node
from .._run.views import View
from .._run.workers import SerialWorker
from . import dlpack
from .array import Array, checked_dtype
from .context import Context, Site


class _Borrowed:
    """Keeps foreign memory allocated. Freeing it may wait for the device, so the janitor does."""

    def __init__(self, holders: object, janitor: SerialWorker | None) -> None:
        self._holders = [holders]
        self._janitor = janitor

    def __del__(self) -> None:
        if self._janitor is not None:
            self._janitor.put(self._holders.clear)


def wrap(context: Context, obj: Any) -> Array:
    if isinstance(obj, Array) and obj._site.context is context:
        return obj
    _refuse_lazy_signs(obj)
    if hasattr(obj, "__dlpack__") and hasattr(obj, "__dlpack_device__"):
        site, found, holders, ready = _from_dlpack(context, obj)
    elif (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        site, found, holders, ready = _from_interface(context, obj, interface)
    else:
        raise TypeError(
            f"wrap takes an object with __dlpack__ or __cuda_array_interface__, "
            f"not {type(obj).__name__}"
        )
    array = _alias(site, found, holders)
    view = array._view
    with context.engine.lock:
        if ready is not None and ready.state != RETIRED and view.region is not None:
            ready.accesses += (view.tracker.impose(ready, view.region),)
            ready.keep = array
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


_Found = tuple[Site, dlpack.Description, object, Node | None]


def _from_dlpack(context: Context, obj: Any) -> _Found:
    runtime = context.runtime
    backend = runtime.backend
    kind, index = map(int, obj.__dlpack_device__())
    kind = dlpack.CUDA if kind == dlpack.CUDA_MANAGED else kind
    kind = dlpack.CPU if kind in dlpack.ON_HOST else kind
    if kind != backend.dlpack_type:
        where = "host memory; use sched.to_device" if kind == dlpack.CPU else f"device type {kind}"
        raise ValueError(f"cannot wrap for {context.sites[0].device}: the array is in {where}")
    if kind == dlpack.CPU:
        if isinstance(obj, np.ndarray):  # NumPy does not export the dtypes of ml_dtypes.
            address, readonly = obj.__array_interface__["data"]
            dtype = checked_dtype(obj.dtype)
            found = dlpack.Description(address, obj.shape, obj.strides, dtype, readonly)
            return context.scope.site, found, obj, None
        capsule = _capsule(obj, None)
        return context.scope.site, dlpack.describe(capsule), capsule, None
    site = _site(context, [site.device.index for site in context.sites], index)
    capsule, ready = runtime.bridges.follow(site.number, partial(_capsule, obj))
    return site, dlpack.describe(capsule), capsule, ready


def _capsule(obj: Any, stream: int | None) -> Any:
    try:
        return obj.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # It predates versioned capsules.
        return obj.__dlpack__(stream=stream)


def _from_interface(context: Context, obj: Any, interface: dict[str, Any]) -> _Found:
    runtime, site = context.runtime, context.scope.site
    if runtime.backend.dlpack_type not in (dlpack.CUDA, dlpack.ROCM):
        raise ValueError(f"cannot wrap a GPU array for {site.device}")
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
        with runtime.backend.bound(site.number):
            number = runtime.backend.device_of_address(address)
        site = _site(context, list(range(len(context.sites))), number)
    ready = None
    if stream is not None:
        device = runtime.foreign.device_of(stream)
        ready = runtime.foreign.record(stream, site.number if device is None else device, "wrap")
        context.engine.submit(ready)
    return site, found, obj, ready


def _site(context: Context, numbers: list[int], number: int | None) -> Site:
    if number is None or number not in numbers:
        ours = ", ".join(str(site.device) for site in context.sites)
        raise ValueError(f"cannot wrap an array that is not on this scheduler's {ours}")
    return context.sites[numbers.index(number)]


def _alias(site: Site, found: dlpack.Description, holders: object) -> Array:
    """Return an array that is tracked with whatever else names the same memory."""
    runtime = site.context.runtime
    layout = found.address, found.shape, found.strides, found.dtype
    for home in site.context.sites:
        lease = home.heap.exported(found.address)
        if lease is not None:
            return Array(home, View(*layout, home.number, lease.tracker), lease, found.readonly)
    on_host = runtime.backend.dlpack_type == dlpack.CPU
    tracker = runtime.host_tracker if on_host else runtime.foreign_tracker
    owner = _Borrowed(holders, None if on_host else runtime.janitor)
    # To a back end that is strict about it, the host's memory is no device's.
    device = HOST if on_host and not runtime.backend.copies_pageable else site.number
    return Array(site, View(*layout, device, tracker, owner), None, found.readonly)
