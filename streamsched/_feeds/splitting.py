"""Takes a batch's result apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import is_some_array
from .._containers import is_container, items_of, leaves
from .native import copied_rows
from .stacking import like


def split(result: Any, count: int, path: str = "the result") -> list[Any]:
    """Return each request's part. It is a copy, since a view would keep and show the others'."""
    is_array = isinstance(result, np.ndarray)
    if not is_array and not is_container(result):
        if is_some_array(result):
            raise TypeError(f"batched: {path} is a {type(result).__name__} that has no rows")
        return [result] * count
    if is_array or (isinstance(result, list) and not any(map(is_some_array, leaves([result])))):
        if (is_array and not result.ndim) or len(result) != count:
            found = "is one value" if is_array and not result.ndim else f"has {len(result)} rows"
            raise ValueError(f"batched: {path} {found}, for a batch of {count} requests")
        return copied_rows(result) if is_array and result.ndim > 1 else list(result)
    items = dict(items_of(result))
    columns = [split(item, count, f"{path}[{key!r}]") for key, item in items.items()]
    kind, keys = type(result), tuple(items)
    return [like(kind, keys, row) for row in (zip(*columns, strict=True) if keys else [()] * count)]
