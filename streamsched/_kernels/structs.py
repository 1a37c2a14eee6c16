"""Compares a dtype with the struct that a kernel will read its bytes as."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from .._arrays import leaves_of
from .._backends import Member, Parameter

_logger: Final = logging.getLogger("streamsched")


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
    if parameter.members and (fault := _fault(parameter.members, size, dtype, parameter.spelling)):
        raise TypeError(
            f"{label} got {dtype}: {fault}. Use the struct's own layout, "
            "or view('uint8') if the bytes are right as they are"
        )


@functools.lru_cache(1024)
def _fault(
    members: tuple[Member, ...], size: int, dtype: np.dtype[Any], spelling: str
) -> str | None:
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
        if dtype.names is None and _may_be_bits(given[0], wanted, misread):
            _logger.warning(
                "a %s array is passed as %s, whose %s gets its bits unconverted; "
                "a structured dtype would be checked",
                *(dtype, spelling, misread[0]),
            )
            return None
        return f"the struct has {misread[0]}, and the data {over[misread[0]][0]}"
    # Either of these alone may just be padding that one side spells out.
    placed = {field for fields in over.values() for field in fields}
    unset = [one for one in wanted if one.name and not over[one]]
    strays = [field for field in given if field.name and field not in placed]
    if unset and strays:
        return (
            f"the struct has {unset[0]} and padding at byte {strays[0].start}, the data {strays[0]}"
        )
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


def _may_be_bits(element: _Value, members: list[_Value], misread: list[_Value]) -> bool:
    """An array of one type can stand for a mixed struct, as scratch space or through views."""
    size = element.stop - element.start
    fits = [one for one in set(members).difference(misread) if one.name]
    return any(one.stop - one.start == size or element.is_integer for one in fits) and (
        element.is_integer or all(one.stop - one.start == size for one in misread)
    )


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
