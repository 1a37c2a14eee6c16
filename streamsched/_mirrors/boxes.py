"""Boxes of an array's elements: a start and a stop on each axis. None is empty."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

Box = tuple[tuple[int, int], ...]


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
