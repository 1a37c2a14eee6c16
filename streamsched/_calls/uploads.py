"""Which host values go to a device, and whether they can be read yet."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Placeholder, is_foreign_device_array, not_an_array
from .._containers import is_container
from .._engine import READ, Future
from .._memory import View
from .._runtime import Scope
from .._torch import moving, tensors
from . import values

_NUMBERS = frozenset({int, float, bool, complex})


def is_data(array: NDArray[Any]) -> bool:
    """In a container, text and objects stay on the host."""
    return not (array.dtype.kind in "SU" or array.dtype.hasobject or not array.itemsize)


def is_host_data(leaf: object) -> bool:
    return is_data(leaf) if isinstance(leaf, np.ndarray) else tensors.is_on_host(leaf)


def is_batch(host: Any) -> bool:
    """Whether it is to be moved leaf by leaf. Nested lists of numbers are one array."""
    if not isinstance(host, list | tuple):
        return is_container(host) or moving.moves_itself(host)
    pending, seen = [host], {id(host)}
    for items in pending:
        for item in () if _NUMBERS.issuperset(map(type, items)) else items:
            if not isinstance(item, list | tuple):
                if (
                    isinstance(item, np.ndarray | Array)
                    or tensors.is_tensor(item)
                    or is_batch(item)
                ):
                    return True
            elif id(item) not in seen:
                seen.add(id(item))
                pending.append(item)
    return False


def as_array(host: Any) -> NDArray[Any]:
    if isinstance(host, Array):
        raise TypeError("to_device: the array is on a device already; use sched.copy")
    if isinstance(host, Placeholder):
        raise TypeError(f"to_device takes host data, not a {type(host).__name__}; use sched.copy")
    if is_foreign_device_array(host):
        raise not_an_array("to_device: the array", host)
    values.refuse_endless(host)
    array: NDArray[Any] = np.asanyarray(host)
    return array


def failed_writers(scope: Scope, view: View, label: object, call: str) -> tuple[Future, ...]:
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
                    f"{call}: an unfinished task writes {label}; await it, or use sched.copy"
                )
            if futures:  # They will never run, but poison their bytes only when they are done.
                failure = max(filter(None, futures), key=lambda one: one._number)._failure
            if failure is not None:
                return (Future(failure.name, failure=failure),)
    return ()
