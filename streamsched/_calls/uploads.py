"""Which host values go to a device, and whether they can be read yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Placeholder, is_foreign_device_array, not_an_array, tensors
from .._engine import READ, Future
from .._errors import OutOfMemoryError
from .._memory import View
from .._runtime import Scope
from . import values


def movable(leaf: object, call: str, spot: object) -> NDArray[Any] | None:
    """Return the array to upload for a container's leaf. Text and objects stay on the host."""
    if isinstance(leaf, np.ndarray):
        stays = leaf.dtype.kind in "SU" or leaf.dtype.hasobject or not leaf.itemsize
        return None if stays else leaf
    return tensors.host_array(leaf, call, spot) if tensors.is_on_host(leaf) else None


def place(empty: Callable[..., Array], source: View, call: str, label: object) -> Array:
    try:
        return empty(source.shape, source.dtype)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{call}: {label}: {error}") from None


def as_array(host: Any) -> NDArray[Any]:
    if isinstance(host, Array):
        raise TypeError("to_device: the array is on a device already; use sched.copy")
    if isinstance(host, Placeholder):
        raise TypeError(f"to_device takes host data, not a {type(host).__name__}; use sched.copy")
    if tensors.is_on_host(host):
        return tensors.host_array(host, "to_device", "the array")
    if is_foreign_device_array(host):
        raise not_an_array("to_device: the array", host)
    values.refuse_endless(host)
    array: NDArray[Any] = np.asanyarray(host)
    return array


def failed_writers(scope: Scope, view: View, label: object) -> tuple[Future, ...]:
    """A snapshot reads poisoned bytes now, and its upload never will, so that must follow these."""
    runtime = scope.state.runtime
    if runtime.mirrors is not None:
        runtime.mirrors.settle(view.access(READ), scope.priority)
    for access in view.accesses(READ):
        for twin in (access, access.shadow()) if runtime.check else (access,):
            writers, failure = runtime.engine.blockers(twin)
            futures = [writer.future for writer in writers]
            if not all(future is not None and future._finished for future in futures):
                raise ValueError(
                    f"to_device: an unfinished task writes {label}; await it, or use sched.copy"
                )
            if futures:  # They will never run, but poison their bytes only when they are done.
                failure = max(filter(None, futures), key=lambda one: one._number)._failure
            if failure is not None:
                return (Future(failure.name, failure=failure),)
    return ()
