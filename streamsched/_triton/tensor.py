"""An array as a kernel's heuristics and pruning see it, since they are written for PyTorch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._arrays import Array, checked_dtype


class _DType:
    """Equal to NumPy's dtype and to PyTorch's, which are silently unequal to each other."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self.itemsize = dtype.itemsize
        self.is_floating_point = "float" in dtype.name

    def __eq__(self, other: Any) -> bool:
        return self._dtype == (other._dtype if isinstance(other, _DType) else checked_dtype(other))

    def __hash__(self) -> int:
        # A set of PyTorch's dtypes would otherwise seem not to have it.
        raise TypeError("an array's dtype can be compared, but is no key for a set or a dict")

    def __str__(self) -> str:
        return self._dtype.name


class Tensor:
    __slots__ = ("_given", "array")

    def __init__(self, array: Array, given: object) -> None:
        self.array, self._given = array, given

    @staticmethod
    def unwrapped(value: Any) -> Any:
        return value._given if isinstance(value, Tensor) else value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> _DType:
        return _DType(self.array.dtype)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(step // self.element_size() for step in self.array._view.strides)
        return strides if dim is None else strides[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.array.dtype.itemsize

    def is_contiguous(self) -> bool:
        return self.array._view.contiguous

    def data_ptr(self) -> int:
        return self.array.address
