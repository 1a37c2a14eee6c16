"""Compares a dtype with the struct that a kernel will read its bytes as."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from .._arrays import leaves_of
from .._compile import Member, Parameter

_MEMBER: Final = 1
_PADDING: Final = 2


class _Value(NamedTuple):
    """One number, or some bytes that could be anything, which have no `name`."""

    start: int
    stop: int
    name: str | None

    @property
    def is_integer(self) -> bool:
        return self.name is not None and "float" not in self.name

    def __str__(self) -> str:
        return f"{self.name or 'raw data'} at byte {self.start}"


def check_layout(parameter: Parameter, size: int, dtype: np.dtype[Any], label: str) -> None:
    """Raise if a struct of this size would misread elements of a dtype, whose sizes agree."""
    if parameter.members and (fault := _fault(parameter.members, size, dtype)):
        raise TypeError(
            f"{label} got {dtype}: {fault}. Use the struct's own layout, "
            "or view('uint8') if the bytes are right as they are"
        )


@functools.lru_cache(1024)
def _fault(members: tuple[Member, ...], size: int, dtype: np.dtype[Any]) -> str | None:
    span = max(size, dtype.itemsize)
    wanted = [one for at in range(0, span, size) for one in _in_struct(members, at)]
    given = [one for at in range(0, span, dtype.itemsize) for one in _in_dtype(dtype, at)]
    at_byte: list[list[_Value]] = [[] for _ in range(span)]
    for field in given:
        for byte in range(field.start, min(field.stop, span)):
            at_byte[byte].append(field)
    over = {
        one: list(dict.fromkeys(f for fields in at_byte[one.start : one.stop] for f in fields))
        for one in wanted
    }
    starts = {one.start for one in wanted}
    misread = [one for one in wanted if over[one] and not _reads(one, over[one], starts)]
    if misread:
        return f"the struct has {misread[0]}, and the data {over[misread[0]][0]}"
    placed = {field for fields in over.values() for field in fields}
    strays = [field for field in given if field.name and field not in placed]
    if unset := [one for one in wanted if one.name and not over[one]]:
        data = f" and padding at byte {strays[0].start}, the data {strays[0]}" if strays else ""
        return f"the struct has {unset[0]}{data or ', and the data only padding'}"
    # A field may spell padding out. But one that runs on across it puts later values out of step.
    kinds = bytearray(span)
    for field in given:
        if field.name:
            kinds[field.start] = _MEMBER if field in placed else _PADDING
    whole = set(_extents(Member(0, size, span // size, None, members)))
    for at in range(0, span, dtype.itemsize):
        for start, stop, is_array in _groups(dtype, at):
            gap = kinds.find(_PADDING, start, stop)
            crosses = gap >= 0 and kinds.find(_MEMBER, gap, stop) >= 0
            if crosses and (gap == start or (is_array and (start, stop) not in whole)):
                return f"the struct has padding at byte {gap}, and the data values across it"
    return None


def _reads(member: _Value, fields: list[_Value], starts: set[int]) -> bool:
    """Whether a member gets what was meant from the fields over it. `starts` are all members'."""
    first = fields[0]
    if member.name is None or member in fields or all(field.name is None for field in fields):
        return True
    if "swapped" in (first.name or ""):
        return False
    # NumPy has no dtype of its own for most small floats, so they travel as integers.
    takes_bits = member.is_integer or member.stop - member.start <= 2
    if takes_bits and first.is_integer and first[:2] == member[:2]:
        return True
    covered = sum(min(f.stop, member.stop) - max(f.start, member.start) for f in fields)
    if takes_bits and covered >= member.stop - member.start:
        # Unsigned words may pack several members, or split one.
        if all(field.name is None or field.name.startswith("uint") for field in fields):
            return True
        # A wider integer that only spills into padding.
        alone = starts.isdisjoint(range(member.stop, first.stop))
        return member.is_integer and first.is_integer and first.start == member.start and alone
    return False


def _extents(member: Member, base: int = 0) -> Iterator[tuple[int, int]]:
    """Yield where a member starts and stops, and so for all that it holds."""
    start = base + member.offset
    yield start, start + member.size * member.length
    for inner in member.members:
        for index in range(member.length):
            yield from _extents(inner, start + index * member.size)


def _groups(dtype: np.dtype[Any], start: int) -> Iterator[tuple[int, int, bool]]:
    """Yield where each array, row and record starts and stops, and whether it is an array."""
    base, stop = dtype.base, start + dtype.itemsize
    if dtype.shape and dtype.itemsize:
        row = base.itemsize * dtype.shape[-1]
        yield start, stop, True
        yield from ((at, at + row, False) for at in range(start, stop, row))
    if base.fields and dtype.itemsize:
        for at in range(start, stop, base.itemsize):
            yield at, at + base.itemsize, False
            for field, offset, *_ in base.fields.values():
                yield from _groups(field, at + offset)


def _in_struct(members: tuple[Member, ...], base: int) -> Iterator[_Value]:
    for offset, size, length, dtype, inner in members:
        start = base + offset
        if inner:
            for index in range(length):
                yield from _in_struct(inner, start + index * size)
        elif dtype is None or (length > 1 and dtype in ("int8", "uint8")):
            yield _Value(start, start + size * length, None)
        else:
            yield from _values(start, size, length, dtype)


def _in_dtype(dtype: np.dtype[Any], base: int) -> Iterator[_Value]:
    for start, leaf, count in leaves_of(dtype, base):
        is_bytes = leaf.name in ("int8", "uint8") and (count > 1 or dtype.names is None)
        if is_bytes or leaf.type is np.void or leaf.kind in "SU":
            yield _Value(start, start + leaf.itemsize * count, None)
        else:
            name = leaf.name if leaf.isnative else f"byte-swapped {leaf.name}"
            yield from _values(start, leaf.itemsize, count, name)


def _values(start: int, size: int, count: int, name: str) -> Iterator[_Value]:
    if "complex" in name:
        size, count, name = size // 2, count * 2, f"{name.partition('complex')[0]}float{size * 4}"
    return (_Value(at, at + size, name) for at in range(start, start + size * count, size))
