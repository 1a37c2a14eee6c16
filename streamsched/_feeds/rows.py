"""Stacks requests into a batch, and takes its result apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import is_some_array
from .._calls import COPY, Mover, bytes_of, copyable, uploads, values
from .._containers import is_container, items_of, leaves, transform
from .._engine import READ
from .._runtime import Scope
from .._torch import tensors

_CALL: Final = "batched"
_MAX_DEPTH: Final = 64
#: Up to so many bytes are stacked at once. More are gathered by a worker, row by row.
_SMALL: Final = 512 << 10


class _Dense(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Branch(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    #: The layout of each item. `None` is for what is only listed, such as text.
    items: tuple[Any, ...]


def read(scope: Scope, value: Any, parts: list[Any], depth: int = 0) -> Any:
    """Add a request's leaves to `parts`, arrays as their bytes, and return its layout."""
    kind = type(value)
    if kind is not np.ndarray and kind is not dict:
        value = _as_array(value)
    if isinstance(value, np.ndarray) and uploads.is_data(value):
        parts.append(bytes_of(scope, _CALL, "an array of the request", value))
        return tuple.__new__(_Dense, (value.shape, value.dtype))
    if not is_container(value):
        parts.append(value)
        return None
    if depth == _MAX_DEPTH:
        raise ValueError(f"{_CALL}: the request is nested past the limit of {_MAX_DEPTH} levels")
    items = value if kind is dict else dict(items_of(value))
    layouts = tuple([read(scope, item, parts, depth + 1) for item in items.values()])
    return tuple.__new__(_Branch, (kind, tuple(items), layouts))


def _as_array(value: Any) -> Any:
    """Numbers, lists of them and tensors are stacked too."""
    if tensors.is_on_host(value):
        return tensors.array_over(tensors.resolved(value))
    if isinstance(value, np.ndarray):
        return value
    if is_some_array(value):
        raise TypeError(
            f"{_CALL}: only host arrays are stacked, not this {type(value).__name__}; pass collate="
        )
    if isinstance(value, int | float | complex | np.number | np.bool_):
        array = np.asarray(value)
    elif isinstance(value, list) and not uploads.is_batch(value):
        values.refuse_endless(value)
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(
                f"{_CALL}: the request holds ragged lists; pad them, or pass collate="
            ) from None
    else:
        return value
    return array if uploads.is_data(array) else value


def copied(request: Any) -> Any:
    """Return a request as it is now, for a user's `collate`."""

    def copy(leaf: Any, _: object) -> Any:
        if tensors.is_tensor(leaf):
            return leaf.clone()
        return leaf.copy() if isinstance(leaf, np.ndarray | bytearray) else leaf

    return transform(request, copy, "the request", fresh=True)


def nbytes_of(parts: Sequence[Any]) -> int:
    return sum(
        [len(one) if type(one) in (bytes, str) else getattr(one, "nbytes", 0) for one in parts]
    )


class Stacker(Mover):
    """Uploads one batch, in one task unless it is large."""

    def __init__(self, scope: Scope, name: str) -> None:
        super().__init__(scope, _CALL)
        self._name, self._row = name, scope.state.runtime.row(name)
        self._is_used = False

    def stack(self, layout: Any, columns: Iterator[Sequence[Any]]) -> Any:
        """`columns` has, for each leaf in turn, what each request has there."""
        if type(layout) is _Branch:
            return _like(
                layout.kind, layout.keys, [self.stack(one, columns) for one in layout.items]
            )
        column = next(columns)
        if layout is None:
            return list(column)
        shape, dtype = (len(column), *layout.shape), layout.dtype
        if len(column) * len(column[0]) <= _SMALL:
            return self.upload(None, np.ndarray(shape, dtype, b"".join(column)), "the batch")
        runtime = self.scope.state.runtime
        rows = [np.ndarray(layout.shape, dtype, one) for one in column]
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


def split(result: Any, count: int, path: str = "the result") -> list[Any]:
    """Return each request's part. It is a copy, since a view would keep and show the others'."""
    is_array = isinstance(result, np.ndarray)
    if not is_array and not is_container(result):
        if is_some_array(result):
            raise TypeError(f"{_CALL}: {path} is a {type(result).__name__} that has no rows")
        return [result] * count
    if is_array or (isinstance(result, list) and not any(map(is_some_array, leaves([result])))):
        if (is_array and not result.ndim) or len(result) != count:
            found = "is one value" if is_array and not result.ndim else f"has {len(result)} rows"
            raise ValueError(f"{_CALL}: {path} {found}, for a batch of {count} requests")
        return [row.copy() for row in result] if is_array and result.ndim > 1 else list(result)
    items = dict(items_of(result))
    columns = [split(item, count, f"{path}[{key!r}]") for key, item in items.items()]
    kind, keys = type(result), tuple(items)
    return [
        _like(kind, keys, row) for row in (zip(*columns, strict=True) if keys else [()] * count)
    ]


def _like(kind: Any, keys: tuple[Any, ...], items: Sequence[Any]) -> Any:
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
