"""Strided memory on a device or on the host, described without touching it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends.commands import HOST
from .._plan.region import Region, region_of
from .._plan.tracker import Access, Tracker

Shape = tuple[int, ...]


class View:
    """Elements at an address. Immutable."""

    __slots__ = (
        "address", "contiguous", "device", "dtype", "nbytes", "owner", "region", "shape",
        "strides", "tracker",
    )  # fmt: skip

    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None,
        dtype: np.dtype[Any],
        device: int,
        tracker: Tracker,
        owner: object = None,
    ) -> None:
        self.address = address
        self.shape = shape
        self.dtype = dtype
        #: `HOST`, or where the bytes lie.
        self.device = device
        self.tracker = tracker
        #: Keeps the bytes allocated, unless they are a pool's.
        self.owner = owner
        self.nbytes: int = math.prod(shape) * dtype.itemsize
        packed = packed_strides(shape, dtype.itemsize)
        self.strides = packed if strides is None else strides
        self.contiguous = (
            self.strides == packed
            or not self.nbytes
            or all(n == 1 or a == b for n, a, b in zip(shape, self.strides, packed, strict=True))
        )
        #: `None` if there are no bytes.
        self.region: Region | None = None
        if self.nbytes:
            if self.contiguous:
                region = Region(address, self.nbytes)
            else:
                region = region_of(address, shape, self.strides, dtype.itemsize)
            self.region = tracker.whole if region.key == tracker.whole.key else region

    def accesses(self, mode: int) -> tuple[Access, ...]:
        if self.region is None:
            return ()
        return (Access(self.tracker, self.region, mode, self.owner),)

    def overlaps(self, other: View) -> bool:
        if self.region is None or other.region is None or self.tracker is not other.tracker:
            return False
        return self.region.overlaps(other.region)

    def at(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None = None,
        dtype: np.dtype[Any] | None = None,
    ) -> View:
        """Return another view of the same memory."""
        dtype = self.dtype if dtype is None else dtype
        return View(address, shape, strides, dtype, self.device, self.tracker, self.owner)

    def packed_like(self, other: View) -> View:
        """Return the start of this memory, with another view's shape and dtype."""
        return self.at(self.address, other.shape, None, other.dtype)

    def index(self, key: object) -> View:
        """Apply NumPy's basic indexing."""
        address = self.address
        shape: list[int] = []
        strides: list[int] = []
        axis = 0
        for part in _expand(key, len(self.shape)):
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            length, stride = self.shape[axis], self.strides[axis]
            if isinstance(part, slice):
                taken = range(*part.indices(length))
                shape.append(len(taken))
                strides.append(stride * taken.step)
                address += stride * taken.start if taken else 0
            else:
                address += stride * _position(part, length, axis)
            axis += 1
        return self.at(address, tuple(shape), tuple(strides))

    def raw(self) -> NDArray[Any]:
        """Return host memory as opaque elements. It does not keep the memory alive."""
        size = self.dtype.itemsize
        typestr = f"=u{size}" if size in (1, 2, 4, 8) else f"|V{size}"
        return ndarray_at(self.address, self.shape, self.strides, typestr, None)


class _Exposed:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self.owner = owner


def ndarray_at(
    address: int,
    shape: Shape,
    strides: Shape | None,
    typestr: str,
    owner: object,
    readonly: bool = False,
) -> NDArray[Any]:
    """Return an array over memory that `owner` keeps allocated."""
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": typestr}
    return np.asarray(_Exposed({**interface, "data": (address, readonly)}, owner))


def host_view(array: NDArray[Any], tracker: Tracker) -> View:
    address = array.__array_interface__["data"][0]
    return View(address, array.shape, array.strides, array.dtype, HOST, tracker, array)


def packed_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def in_memory_order(leader: View, other: View) -> tuple[View, View]:
    """Flip and turn two views of one shape alike, until the first runs forward through memory."""
    if leader.contiguous:
        return leader, other
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in leader.strides)
    order = sorted(range(len(flips)), key=lambda axis: -abs(leader.strides[axis]))
    return _transposed(leader.index(flips), order), _transposed(other.index(flips), order)


def chunks(shape: Shape, elements: int) -> Iterator[tuple[int | slice, ...]]:
    """Yield keys that cut an array into pieces of at most so many elements."""
    axis = len(shape)
    while axis and shape[axis - 1] <= elements:
        axis -= 1
        elements //= shape[axis]
    if not axis:
        yield ()
        return
    for outer in np.ndindex(*shape[: axis - 1]):
        for start in range(0, shape[axis - 1], elements):
            yield (*outer, slice(start, start + elements))


def _transposed(view: View, order: Sequence[int]) -> View:
    shape = tuple(view.shape[axis] for axis in order)
    return view.at(view.address, shape, tuple(view.strides[axis] for axis in order))


def _expand(key: object, ndim: int) -> list[object]:
    """Spell out a key with one part for each axis, and `None` for each new one."""
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    used = sum(part is not None for part in parts) - len(ellipses)
    if used > ndim:
        raise IndexError(f"too many indices: the array has {ndim} dimensions, and got {used}")
    place = ellipses[0] if ellipses else len(parts)
    parts[place : place + 1] = [slice(None)] * (ndim - used)
    return parts


def _position(part: Any, length: int, axis: int) -> int:
    if isinstance(part, bool) or not isinstance(part, int | np.integer):
        raise TypeError(
            f"a device array takes integers, slices, ... and None as indices, "
            f"not {type(part).__name__}"
        )
    position = operator.index(part)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return position % length
