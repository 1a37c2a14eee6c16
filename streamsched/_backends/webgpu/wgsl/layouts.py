"""How WGSL lays a type out in memory."""

from __future__ import annotations

import ast
import re
from typing import Final, NamedTuple

from ...._compile import Member
from .constants import Constants
from .declarations import Declaration
from .tokens import Tokens

_SCALARS: Final = {
    "bool": ("uint32", 4),
    "f16": ("float16", 2),
    "f32": ("float32", 4),
    "f64": ("float64", 8),
    "i32": ("int32", 4),
    "i64": ("int64", 8),
    "u32": ("uint32", 4),
    "u64": ("uint64", 8),
}
_SUFFIXES: Final = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
_SHAPED: Final = re.compile(r"(?:vec|mat(?P<columns>[234])x)(?P<lanes>[234])(?P<suffix>[fhiu]?)")


class Layout(NamedTuple):
    #: An array of open length counts as one element.
    size: int
    alignment: int
    members: tuple[Member, ...]
    #: Of an array, or of a struct that holds nothing but one.
    element: Layout | None = None
    #: Whether it is, or ends in, an array of open length.
    is_open: bool = False
    #: Of a struct.
    fields: tuple[tuple[str, Layout], ...] = ()
    #: Of anything but an array or a struct: `atomic`, or how WGSL spells it.
    name: str = ""

    @property
    def stride(self) -> int:
        return _round_up(self.size, self.alignment)

    @property
    def lane(self) -> Member | None:
        """Its one run of numbers, if it has nothing else."""
        only = self.members[0]
        return only if only.dtype and only.size * only.length == self.size else None


def layout_of(constants: Constants, variable: Declaration) -> Layout:
    try:
        return _Reader(constants).read(variable.type)
    except RecursionError:
        raise constants.too_hard(variable.type) from None


class _Reader:
    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._named: dict[Declaration, Layout] = {}

    def read(self, tokens: Tokens) -> Layout:
        return self._type(self._constants.parse(tokens)[0], tokens)

    def _type(self, node: ast.expr, where: Tokens) -> Layout:
        args: list[ast.expr] = []
        if isinstance(node, ast.Subscript):
            args = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            node = node.value
        name = str(node.value) if isinstance(node, ast.Constant) else ""
        if own := self._constants.shader.declarations.get(name):
            if own not in self._named:
                self._named[own] = self._struct(own) if own.members else self.read(own.value)
            return self._named[own]
        if name in _SCALARS:
            return _scalar(name)
        if name == "atomic":
            return self._type(args[0], where)._replace(name=name)
        if name == "array":
            length = self._constants.integer(args[1], where) if args[1:] else None
            if length is not None and length < 1:
                spelling = self._constants.shader.spelling(where)
                raise self._constants.shader.error(where[0], f"{spelling} has {length} elements")
            return _array(self._type(args[0], where), length)
        if shaped := _SHAPED.fullmatch(name):
            lane = self._type(args[0], where) if args else _scalar(_SUFFIXES[shaped["suffix"]])
            lanes = int(shaped["lanes"])
            alignment = lane.size * (2 if lanes == 2 else 4)
            found = _array(lane, lanes)._replace(alignment=alignment)
            found = _array(found, int(shaped["columns"])) if shaped["columns"] else found
            return found._replace(element=None, name=f"{name.rstrip('fhiu')}<{lane.name}>")
        raise self._constants.too_hard(where)

    def _struct(self, struct: Declaration) -> Layout:
        members: list[Member] = []
        fields, end, widest = [], 0, 1
        for member in struct.members:
            inner = self.read(member.type)
            fields.append((member.name.text, inner))
            alignment = self._attribute(member, "align") or inner.alignment
            offset = _round_up(end, alignment)
            members += [one._replace(offset=offset + one.offset) for one in inner.members]
            end = offset + (self._attribute(member, "size") or inner.size)
            widest = max(widest, alignment)
        if len(fields) == 1 and inner.is_open:
            return inner
        size = _round_up(end, widest)
        element = inner.element if len(fields) == 1 and inner.size == size else None
        return Layout(size, widest, tuple(members), element, inner.is_open, tuple(fields))

    def _attribute(self, member: Declaration, name: str) -> int | None:
        tokens = member.attributes.get(name)
        return self._constants.integers(tokens)[0] if tokens else None


def _scalar(name: str) -> Layout:
    dtype, size = _SCALARS[name]
    return Layout(size, size, (Member(0, size, 1, dtype),), name=name)


def _array(element: Layout, length: int | None) -> Layout:
    count, lane = length or 1, element.lane
    if lane and element.size == element.stride:
        member = lane._replace(length=lane.length * count)
    else:
        member = Member(0, element.stride, count, None, element.members)
    return Layout(element.stride * count, element.alignment, (member,), element, length is None)


def _round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
