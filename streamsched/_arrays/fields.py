"""Which bytes of an element a dtype uses, and which belong to fields that it leaves out."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._memory import View
from .array import Array

_DType = np.dtype[Any]


def leaves_of(dtype: _DType, offset: int = 0) -> Iterator[tuple[int, _DType, int]]:
    """Yield the offset, the dtype and the count of each run of values that have no fields."""
    count, base = math.prod(dtype.shape), dtype.base
    if base.fields is None:
        yield offset, base, count
        return
    for index in range(count):
        for name in base.names or ():
            field, at = base.fields[name][:2]
            yield from leaves_of(field, offset + index * base.itemsize + at)


def runs_to_write(array: Any) -> tuple[tuple[int, int], ...] | None:
    """For a view of some fields, such as `table[["x", "z"]]`, return where those start and stop."""
    dtype = array.dtype
    if getattr(dtype, "names", None) is None:  # A tensor's has none.
        return None
    if isinstance(array, Array):
        whole = getattr(array._allocation or array._view.owner, "dtype", None)
    else:
        while isinstance(array.base, np.ndarray):
            array = array.base
        whole = array.dtype
    return _runs_to_write(dtype, dtype if whole is None else whole)


def part(view: View, start: int, stop: int) -> View:
    """Return some bytes of each element."""
    return view.at(view.address + start, view.shape, view.strides, np.dtype(f"V{stop - start}"))


@functools.lru_cache(256)
def _runs_to_write(dtype: _DType, whole: _DType) -> tuple[tuple[int, int], ...] | None:
    runs = _runs(dtype)
    if runs == ((0, dtype.itemsize),):
        return None
    if whole.names is not None:
        return None if _runs(whole) == runs and whole.itemsize == dtype.itemsize else runs
    # Over plain bytes, a gap is taken for padding if a C compiler would have left it.
    end, widest = 0, 1
    for offset, leaf, count in sorted(leaves_of(dtype), key=lambda one: one[0]):
        if offset - end >= leaf.alignment:
            return runs
        end, widest = offset + count * leaf.itemsize, max(widest, leaf.alignment)
    return runs if dtype.itemsize - end >= widest else None


def _runs(dtype: _DType) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    spans = ((offset, offset + leaf.itemsize * count) for offset, leaf, count in leaves_of(dtype))
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(stop, runs[-1][1])
        else:
            runs.append((start, stop))
    return tuple(runs)
