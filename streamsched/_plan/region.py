"""Sets of bytes that strided views touch, and how two of them relate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

#: Pairs of stride and count, outermost first.
Axes = tuple[tuple[int, int], ...]

# Rectangles of one array are told apart in a few steps. Views with unrelated strides can take as
# many as they have rows, so past this many they count as overlapping.
_MAX_STEPS: Final = 2048


class Region:
    """`run > 0` adjacent bytes at `start`, repeated along each of `axes`. Immutable."""

    __slots__ = ("axes", "key", "run", "start", "stop")

    def __init__(self, start: int, run: int, axes: Axes = ()) -> None:
        self.start = start
        self.run = run
        self.axes = axes
        self.stop = start + extent(run, axes)
        #: Equal for regions of equal form.
        self.key: object = (start, run, axes)

    def overlaps(self, other: Region) -> bool:
        """Whether the two may share a byte. Never misses one."""
        if self.stop <= other.start or other.stop <= self.start:
            return False
        steps = [_MAX_STEPS]
        return _overlap(other.start - self.start, self.run, self.axes, other.run, other.axes, steps)

    def covers(self, other: Region) -> bool:
        """Whether `other` surely lies within this region."""
        return _cover(other.start - self.start, self.run, self.axes, other.run, other.axes)


def region_of(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Region:
    """Return the bytes of a view that is not empty, in one form for all its flips and turns."""
    axes: list[tuple[int, int]] = []
    for count, stride in zip(shape, strides, strict=True):
        if count > 1 and stride:
            if stride < 0:
                address += stride * (count - 1)
            axes.append((abs(stride), count))
    axes.sort()
    run = itemsize
    merged: list[tuple[int, int]] = []
    for stride, count in axes:
        if not merged and stride <= run:
            run += stride * (count - 1)
        elif merged and stride == merged[-1][0] * merged[-1][1]:
            merged[-1] = (merged[-1][0], merged[-1][1] * count)
        else:
            merged.append((stride, count))
    merged.reverse()
    return Region(address, run, tuple(merged))


def extent(run: int, axes: Axes) -> int:
    """Return the distance from the first byte to just past the last."""
    for stride, count in axes:
        run += stride * (count - 1)
    return run


def _overlap(shift: int, run: int, axes: Axes, run2: int, axes2: Axes, steps: list[int]) -> bool:
    """Whether the first pattern, at 0, meets the second, at `shift`."""
    if not axes and not axes2:
        return -run2 < shift < run
    if not axes or (axes2 and axes2[0][0] > axes[0][0]):
        return _overlap(-shift, run2, axes2, run, axes, steps)
    stride, count = axes[0]
    inner = axes[1:]
    if axes2 and axes2[0][0] < stride < axes2[0][0] * axes2[0][1] and not stride % axes2[0][0]:
        # The second has whole rows merged into one axis. Cut it into rows again, and a rest.
        step, length = axes2[0]
        rows, rest = divmod(length, stride // step)
        body = ((stride, rows), (step, stride // step), *axes2[1:])
        tail = ((step, rest), *axes2[1:])
        return _overlap(shift, run, axes, run2, body, steps) or (
            rest > 0 and _overlap(shift + rows * stride, run, axes, run2, tail, steps)
        )
    lowest = 0
    if axes2 and axes2[0][0] == stride:
        # With one stride, only the difference between two rows' numbers matters.
        lowest = 1 - axes2[0][1]
        axes2 = axes2[1:]
    first = max(lowest, (shift - extent(run, inner)) // stride + 1)
    last = min(count - 1, (shift + extent(run2, axes2) - 1) // stride)
    for row in range(first, last + 1):
        steps[0] -= 1
        if steps[0] < 0 or _overlap(shift - row * stride, run, inner, run2, axes2, steps):
            return True
    return False


def _cover(shift: int, run: int, axes: Axes, run2: int, axes2: Axes) -> bool:
    """Whether the first pattern, at 0, surely holds the second, at `shift`."""
    if shift < 0:
        return False
    if not axes:
        return shift + extent(run2, axes2) <= run
    stride, count = axes[0]
    rows = 1
    if axes2 and axes2[0][0] == stride:
        rows = axes2[0][1]
        axes2 = axes2[1:]
    return shift // stride + rows <= count and _cover(shift % stride, run, axes[1:], run2, axes2)
