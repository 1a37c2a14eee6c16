"""Arguments as a kernel's heuristics, pruning and grid see them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from .._arrays import Array, checked_dtype
from .._calls import Parameter, is_array
from .._containers import unmarked
from .._mirrors import Mirror


def for_grid(given: Any) -> Any:
    value = unmarked(given)[0]
    if not isinstance(value, Parameter):
        return value
    return value.default if is_array(value.default) else Varying(value)


def for_decorators(given: Any) -> Any:
    """They come with the kernel, and so are written for PyTorch."""
    if type(given) is int:
        return given
    value = for_grid(given)
    if isinstance(value, tuple):
        return _like(value, map(for_decorators, value))
    return Tensor(value, given) if isinstance(value, Array | Mirror) else value


def original(shown: Any) -> Any:
    if isinstance(shown, tuple):
        return _like(shown, map(original, shown))
    return shown.given if isinstance(shown, Tensor | Varying) else shown


def _like(value: tuple[Any, ...], items: Iterable[Any]) -> Any:
    return getattr(value, "_make", tuple)(items)


class Varying:
    """A graph's scalar parameter. What was worked out from one value would not fit the next."""

    def __init__(self, given: Parameter) -> None:
        self.given = given

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"a grid's function or a heuristic runs once, so it cannot use {self.given!r}; "
            f"make the grid or the argument a Parameter of its own"
        )

    __bool__ = __index__ = __float__ = __neg__ = __eq__ = __lt__ = __le__ = _refuse
    __gt__ = __ge__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __floordiv__ = __truediv__ = __mod__ = _refuse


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
    __slots__ = ("array", "given")

    def __init__(self, array: Array | Mirror, given: object) -> None:
        self.array, self.given = array, given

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
        strides = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))
        if isinstance(self.array, Array) and not self.is_contiguous():
            strides = tuple(step // self.element_size() for step in self.array._view.strides)
        return strides if dim is None else strides[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def element_size(self) -> int:
        return self.array.dtype.itemsize

    def is_contiguous(self) -> bool:
        return not isinstance(self.array, Array) or self.array._view.contiguous

    def data_ptr(self) -> int:
        array = unmarked(self.given)[0]
        if not isinstance(array, Array):
            raise TypeError(f"{array!r} has no fixed address for a heuristic to use")
        return array.address
