"""Stacks requests into a batch.

A request's layout is an array's shape and dtype; a container's type, keys and items' layouts; or
`None` for what is only listed, such as text.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._arrays import is_some_array
from .._calls import COPY, Mover, copyable, uploads, values
from .._containers import transform
from .._engine import READ
from .._runtime import Scope
from .._torch import tensors
from .uploads import SMALL

_CALL: Final = "batched"


def size_of(given: object, most: int) -> int:
    if (size := values.count("size(request)", given, 0)) > most:
        raise ValueError(f"the request's size is {size:,}, past max_size={most:,}")
    return size


def as_array(value: Any) -> tuple[Any, bool]:
    """Return a request's leaf, and whether that is now an array to stack."""
    array = _as_array(value)
    return (
        (array, True)
        if isinstance(array, np.ndarray) and uploads.is_data(array)
        else (value, False)
    )


def _as_array(value: Any) -> Any:
    if tensors.is_on_host(value):
        return tensors.array_over(tensors.resolved(value))
    if isinstance(value, np.ndarray):
        return value
    if is_some_array(value):
        raise TypeError(
            f"{_CALL}: only host arrays are stacked, not this {type(value).__name__}; pass collate="
        )
    if isinstance(value, int | float | complex | np.number | np.bool_):
        return np.asarray(value)
    if not isinstance(value, list) or uploads.is_batch(value):
        return value
    values.refuse_endless(value)
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(
            f"{_CALL}: the request has ragged lists; pad them, or pass collate="
        ) from None


def copied(request: Any) -> tuple[Any, int]:
    """Return a request as it is now, for a user's `collate`, and about how many bytes it has."""
    sizes = [len(request) if isinstance(request, str | bytes) else 0]

    def copy(leaf: Any, _: object) -> Any:
        sizes.append(leaf.nbytes if isinstance(leaf, np.ndarray) or tensors.is_dense(leaf) else 0)
        if tensors.is_tensor(leaf):
            return leaf.clone()
        return leaf.copy() if isinstance(leaf, np.ndarray | bytearray) else leaf

    return transform(request, copy, "the request", fresh=True), sum(sizes)


class Stacker(Mover):
    """Uploads one batch, in one task unless it is large."""

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__(scope, _CALL)
        self._name, self._row = name, scope.state.runtime.row(name)
        self._is_used = False

    def stack(self, layout: Any, columns: Iterator[Sequence[Any]]) -> Any:
        """`columns` has, for each leaf in turn, what each request has there."""
        if layout is not None and len(layout) == 3:
            return like(layout[0], layout[1], [self.stack(one, columns) for one in layout[2]])
        column = next(columns)
        if layout is None:
            return list(column)
        shape, dtype = (len(column), *layout[0]), layout[1]
        if len(column) * len(column[0]) <= SMALL:
            return self.upload(None, np.ndarray(shape, dtype, b"".join(column)), "the batch")
        runtime = self.scope.state.runtime
        rows = [np.ndarray(layout[0], dtype, one) for one in column]
        array = self.place(
            copyable(runtime, _CALL, "the batch", np.broadcast_to(rows[0], shape), READ),
            "the batch",
        )
        COPY.plan(
            row := runtime.row(self._name),
            self.scope,
            ([array[at] for at in range(len(rows))], rows),
        )
        runtime.submit(row, self.scope)
        return array

    def upload(self, leaf: Any, source: NDArray[Any], label: object) -> Any:
        view = copyable(self.scope.state.runtime, _CALL, label, source, READ)
        array, self._is_used = self.place(view, label), True
        self.snapshot(self._row, array._view, view)
        return array

    def submit(self) -> None:
        if self._is_used:
            self.scope.state.runtime.submit(self._row, self.scope)


def like(kind: Any, keys: tuple[Any, ...], items: Sequence[Any]) -> Any:
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(items)
    named = dict(zip(keys, items, strict=True))
    if issubclass(kind, Mapping):
        return kind(named)
    made = object.__new__(kind)  # A dataclass, whose checks are for the values that it had.
    for key, item in named.items():
        object.__setattr__(made, key, item)
    return made
