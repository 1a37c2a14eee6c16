"""Finds the host arrays in what is to go to a device, and makes their places there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Placeholder, is_foreign_device_array, tensors
from .._engine import READ, Future
from .._errors import OutOfMemoryError
from .._memory import View
from .._runtime import Context, Scope
from . import values
from .binder import is_container
from .containers import Spot, transform
from .operands import copyable
from .refusals import not_an_array
from .submission import submit

Empty = Callable[[tuple[int, ...], np.dtype[Any]], Array]


class Upload(NamedTuple):
    array: Array
    source: NDArray[Any]
    #: For messages.
    label: object


def movable(leaf: object, call: str, spot: object) -> NDArray[Any] | None:
    """Return the array to upload for a container's leaf. Text and objects stay on the host."""
    if isinstance(leaf, np.ndarray):
        stays = leaf.dtype.kind in "SU" or leaf.dtype.hasobject or not leaf.itemsize
        return None if stays else leaf
    return tensors.host_array(leaf, call, spot) if tensors.is_on_host(leaf) else None


def place(empty: Empty, source: NDArray[Any], call: str, label: object) -> Upload:
    if isinstance(source, np.ma.MaskedArray):
        raise TypeError(f"{call}: {label} would lose its mask; pass array.filled()")
    try:
        return Upload(empty(source.shape, source.dtype), source, label)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{call}: {label}: {error}") from None


def place_all(empty: Empty, host: Any) -> tuple[Any, list[Upload]]:
    """Return what `to_device` does, and the uploads that will fill it."""
    if isinstance(host, list | tuple) or not is_container(host):
        upload = place(empty, _as_array(host), "to_device", "the array")
        return upload.array, [upload]
    # By identity, so that an array that is there twice stays one.
    placed: dict[int, tuple[object, Upload]] = {}

    def convert(leaf: object, spot: Spot) -> object:
        if id(leaf) not in placed:
            if (source := movable(leaf, "to_device", spot)) is None:
                return leaf
            placed[id(leaf)] = leaf, place(empty, source, "to_device", spot)
        return placed[id(leaf)][1].array

    return transform(host, convert, "batch", fresh=True), [one for _, one in placed.values()]


def _as_array(host: Any) -> NDArray[Any]:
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


def snapshot(context: Context, scope: Scope, uploads: Sequence[Upload]) -> None:
    """Copy each source now, and submit its upload."""
    views = [copyable(context, "to_device", label, src, READ).view for _, src, label in uploads]
    failed = [_failed_writers(context, views[at], one[-1]) for at, one in enumerate(uploads)]
    for (array, _, _), view, earlier in zip(uploads, views, failed, strict=True):
        step = context.runtime.copier.plan_snapshot(array._view, view, "to_device")
        submit(context, scope, "to_device", [step], earlier)


def _failed_writers(context: Context, view: View, label: object) -> tuple[Future, ...]:
    """A snapshot reads poisoned bytes now, and its upload never will, so that must follow these."""
    for access in view.accesses(READ):
        for twin in (access, access.shadow()) if context.check else (access,):
            writers, failure = context.engine.blockers(twin)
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
