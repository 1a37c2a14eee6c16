"""Boxes of an array's elements: a start and a stop on each axis. None is empty."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

Box = tuple[tuple[int, int], ...]


class _Boxed(Protocol):
    @property
    def box(self) -> Box: ...


T = TypeVar("T", bound=_Boxed)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def common(one: Box, other: Box) -> Box | None:
    box = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(one, other, strict=True))
    return box if all(start < stop for start, stop in box) else None


def hull(one: Box, other: Box) -> Box:
    return tuple((min(a, c), max(b, d)) for (a, b), (c, d) in zip(one, other, strict=True))


def without(boxes: Iterable[Box], hole: Box) -> Iterator[Box]:
    """Yield disjoint boxes that cover what is left."""
    for box in boxes:
        if (inner := common(box, hole)) is None:
            yield box
            continue
        for axis, ((start, stop), (first, last)) in enumerate(zip(box, inner, strict=True)):
            for side in ((start, first), (last, stop)):
                if side[0] < side[1]:
                    yield (*inner[:axis], side, *box[axis + 1 :])


def key_of(box: Box, within: Box) -> tuple[slice, ...]:
    """Return the index of a box in an array that holds another."""
    return tuple(slice(a - at, b - at) for (a, b), (at, _) in zip(box, within, strict=True))


def as_text(box: Box) -> str:
    return "[" + ", ".join(f"{start}:{stop}" for start, stop in box) + "]"


class BoxIndex(Generic[T]):
    """Finds the things that overlap a box, in about the time that it takes to list them."""

    def __init__(self) -> None:
        # By the bit lengths of their sides, then by their first corner in units of those.
        self._grids: dict[tuple[int, ...], dict[tuple[int, ...], dict[T, None]]] = {}

    def __bool__(self) -> bool:
        return bool(self._grids)

    def add(self, thing: T) -> None:
        levels, cell = _place(thing.box)
        self._grids.setdefault(levels, {}).setdefault(cell, {})[thing] = None

    def remove(self, thing: T) -> None:
        levels, cell = _place(thing.box)
        grid = self._grids[levels]
        del grid[cell][thing]
        if not grid[cell]:
            del grid[cell]
        if not grid:
            del self._grids[levels]

    def overlapping(self, box: Box) -> list[T]:
        found: list[T] = []
        for levels, grid in self._grids.items():
            # A thing ends in the cell that it starts in, or in the next.
            spans = [
                range((start >> level) - 1, ((stop - 1) >> level) + 1)
                for (start, stop), level in zip(box, levels, strict=True)
            ]
            few = math.prod(map(len, spans)) < len(grid)
            cells = filter(None, map(grid.get, itertools.product(*spans))) if few else grid.values()
            found += [one for cell in cells for one in cell if common(one.box, box) is not None]
        return found


def _place(box: Box) -> tuple[tuple[int, ...], tuple[int, ...]]:
    levels = tuple((stop - start - 1).bit_length() for start, stop in box)
    return levels, tuple(start >> level for (start, _), level in zip(box, levels, strict=True))
