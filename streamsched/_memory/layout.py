"""Breaks strided copies and fills into the commands that a driver has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from .._backends import Command, Copy, Fill
from .._engine import OBSERVE
from .native import View

Shape = tuple[int, ...]
#: A length, and the strides of the destination and of the source.
_Axis = tuple[int, int, int]


class Layout:
    """A copy between two views of one shape, as `count` pitched copies."""

    __slots__ = ("_dst", "_outer", "_rows", "_src", "_starts", "count", "height", "width")

    def __init__(self, dst: View, src: View, max_pitch: int) -> None:
        self._dst, self._src = dst, src
        self._starts = dst.address, src.address
        self.width = dst.nbytes
        self._outer = [] if dst.contiguous and src.contiguous else self._merge_axes()
        pitched = [
            axis
            for axis in self._outer
            if self.width <= min(axis[1:]) <= max(axis[1:]) <= max_pitch
        ]
        self._rows: _Axis = max(pitched, default=(1, 0, 0))
        if pitched:
            self._outer.remove(self._rows)
        self.height = self._rows[0]
        self.count = math.prod(axis[0] for axis in self._outer) if dst.nbytes else 0

    def commands(self) -> Iterator[Copy]:
        if not self.count:
            return
        height, dst_pitch, src_pitch = self._rows
        devices = self._dst.device, self._src.device
        for place in itertools.product(*(range(axis[0]) for axis in self._outer)):
            dst, src = self._starts
            for step, axis in zip(place, self._outer, strict=True):
                dst += step * axis[1]
                src += step * axis[2]
            yield Copy(dst, devices[0], src, devices[1], self.width, height, dst_pitch, src_pitch)

    def _merge_axes(self) -> list[_Axis]:
        """Fold what is adjacent on both sides into `width`, and return the other axes."""
        dst, src = self._dst, self._src
        axes: list[_Axis] = []
        for length, to, of in zip(dst.shape, dst.strides, src.strides, strict=True):
            if length > 1:
                if to < 0:
                    starts = self._starts
                    self._starts = starts[0] + to * (length - 1), starts[1] + of * (length - 1)
                    to, of = -to, -of
                axes.append((length, to, of))
        size = dst.dtype.itemsize
        merged: list[_Axis] = [(size, 1, 1)]
        for length, to, of in sorted(axes, key=lambda axis: axis[1]):
            inner, inner_to, inner_of = merged[-1]
            if to == inner * inner_to and of == inner * inner_of:
                merged[-1] = (inner * length, inner_to, inner_of)
            else:
                merged.append((length, to, of))
        self.width = merged[0][0]
        return merged[1:]


def fill_commands(view: View, element: bytes, max_pitch: int) -> Iterator[Command]:
    """Set a device view to one value.

    Drivers set only adjacent elements of up to four bytes. Anything else starts from one element,
    or one row, and doubles it with copies along each axis in turn.
    """
    if not view.nbytes:
        return
    start, run, outer = view.accesses(OBSERVE)[0].region
    axes = [(len(element), run // len(element)), *reversed(outer)]
    for size in (4, 2, 1):
        unit = (element * size)[:size]
        repeats = unit * len(element) == element * size
        if repeats and not start % size and not run % size:
            yield Fill(start, int.from_bytes(unit, "little"), size, run // size)
            done = 1
            break
    else:
        size = math.gcd(4, start, len(element))
        for offset in range(0, len(element), size):
            value = int.from_bytes(element[offset : offset + size], "little")
            yield Fill(start + offset, value, size, 1)
        done = 0
    for axis in range(done, len(axes)):
        strides, inner = zip(*axes[: axis + 1], strict=True)
        filled = 1
        while filled < inner[-1]:
            shape = (*inner[:-1], min(filled, inner[-1] - filled))
            dst = view.at(start + filled * strides[-1], shape, strides)
            yield from Layout(dst, view.at(start, shape, strides), max_pitch).commands()
            filled += shape[-1]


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
