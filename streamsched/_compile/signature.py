"""A kernel's parameter types, as its own compiler sees them.

Put `PROBE` ahead of the user's source, and give the compiler `probe_expression(name)` as a name
expression. `read_signature` reads what that is lowered to. If `blames_members` holds for the
compiler's errors, try again without `look`.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._errors import CompileError
from .mangling import template_arguments
from .prelude import INCLUDE
from .program import Member, Parameter
from .source import check_name

PROBE = (INCLUDE / "signature.h").read_text() + (INCLUDE / "members.h").read_text()

_FACTS = re.compile(r"17streamsched_factsIJ((?:Ly\d{1,20}E)*)EE")
_BY_POINTER, _BY_REFERENCE = 1, 2
_NUMBER_KINDS = {ord("i"): "int", ord("u"): "uint", ord("f"): "float"}

# Library types are known by name, since the probe comes before the headers that declare them.
_NAMED_SCALARS = {
    "float16": r"__half|_Float16|__fp16",
    "bfloat16": r"__nv_bfloat16|__hip_bfloat16|hip_bfloat16|__bf16",
    "complex64": r"(thrust|(cuda::)?std)(::\w+)*::complex<float>",
    "complex128": r"(thrust|(cuda::)?std)(::\w+)*::complex<double>",
}
_PAIRS = {"__half2": "float16", "__nv_bfloat162": "bfloat16", "__hip_bfloat162": "bfloat16"}
_VECTOR = re.compile(r"(u?(?:char|short|int|long|longlong)|float|double)([1-4])(?:_\d+a)?")
_TINY = re.compile(r"__(?:nv|hip)_fp([468])(?:x([24]))?_(e\dm\d)(_fnuz)?")
_TINY_SUFFIXES = {"e5m2": "", "e8m0": "fnu"}
_ROW = re.compile(r"streamsched_row<(.*)" + r", (\d+)" * 5 + ">")
_HIP_VECTOR = re.compile(r"HIP_vector_type<([a-z ]+), ([1-4])>")


class _Facts(NamedTuple):
    """One parameter's facts, in the order of `Signature` in signature.h."""

    passed: int
    size: int
    alignment: int
    const: int
    number: int
    element_size: int
    element_alignment: int

    def is_sound(self) -> bool:
        sizes = self.size, self.alignment, self.element_size, self.element_alignment
        return all(sizes) and self.const <= 1


def probe_expression(name: str, look: bool = True) -> str:
    """Return a name expression that describes a kernel. `look` adds its structs' members."""
    described = f"streamsched_traits::Describe<decltype(&{check_name(name)}), {int(look)}>::type"
    return f"streamsched_probe<{described}>"


def blames_members(errors: str) -> bool:
    return "streamsched_traits::Members" in errors or "streamsched_traits::Binding" in errors


def read_signature(mangled: str, name: str = "the kernel") -> tuple[Parameter, ...]:
    """Return the parameters that a mangled probe describes, each at its natural alignment."""
    match = _FACTS.search(mangled)
    numbers = [int(number) for number in re.findall(r"\d+", match[1])] if match else []
    # After the parameters comes, for each, the entry of the table that it may be.
    count, rest = divmod(len(numbers), 2 * len(_Facts._fields))
    table = [_Facts(*numbers[index :: 2 * count]) for index in range(0 if rest else 2 * count)]
    if match is None or rest or not all(facts.is_sound() for facts in table):
        raise CompileError(f"cannot read the parameters of {name} from the symbol {mangled!r}")
    arguments = template_arguments(mangled)
    spellings, rows = arguments["streamsched_signature"][1:], iter(arguments["streamsched_rows"])
    found = []
    end = 0
    for index, facts in enumerate(table):
        spelling = _respell(spellings[index]) if index < len(spellings) else _describe(facts)
        if facts.passed == _BY_REFERENCE:
            raise CompileError(
                f"{name}: parameter {index + 1} ({spelling}) is a reference; "
                "take it by value or by pointer"
            )
        offset = end + -end % facts.alignment if index < count else 0
        parameter, end = _parameter(facts, spelling, offset), offset + facts.size
        whole = _member(rows) or Member(0, 0)
        found.append(dataclasses.replace(parameter, members=whole.members))
    return tuple(
        dataclasses.replace(parameter, entry=entry) if entry.kind == "pointer" else parameter
        for parameter, entry in zip(found[:count], found[count:], strict=True)
    )


def _member(rows: Iterator[str]) -> Member | None:
    """Read a row of members.h, and its children. A type that is too exotic ends the rows."""
    row = _ROW.fullmatch(next(rows, ""))
    if row is None:
        return None
    spelling = _respell(row[1])
    offset, nbytes, size, number, count = map(int, row.groups()[1:])
    children: list[Member] = []
    while len(children) < count and (child := _member(rows)):
        children.append(child)
    if not size or len(children) < count:
        return None
    dtype = _scalar_dtype(number, size, spelling)
    members = () if dtype else _lanes(spelling, size) or tuple(children)
    return Member(offset, size, nbytes // size, dtype, members)


def _lanes(spelling: str, size: int) -> tuple[Member, ...]:
    """Return the members of a library's type, which may be private or hold mere bits."""
    if tiny := _TINY.fullmatch(spelling):
        bits, lanes, form, unsigned_zero = tiny.groups()
        suffix = "fnuz" if unsigned_zero else _TINY_SUFFIXES.get(form, "fn")
        # No dtype packs two values into a byte.
        whole_bytes = int(lanes or 1) == size
        return (Member(0, 1, size, f"float{bits}_{form}{suffix}" if whole_bytes else "uint8"),)
    if dtype := _lane_dtype(spelling, size):
        width = max(int(re.sub(r"\D", "", dtype)) // 8, 1)
        vector = _VECTOR.fullmatch(spelling)
        return (Member(0, width, int(vector[2]) if vector else 2, dtype),)
    return ()


def _parameter(facts: _Facts, spelling: str, offset: int) -> Parameter:
    element = re.sub(r"^(const |volatile )+|(\[\d+\])*\*$", "", spelling)
    scalar = _scalar_dtype(facts.number, facts.element_size, element)
    dtype = scalar or _lane_dtype(element, facts.element_size)
    if facts.passed != _BY_POINTER:
        return Parameter("scalar" if scalar else "struct", spelling, offset, facts.size, dtype)
    return Parameter(
        "pointer",
        spelling,
        offset,
        facts.size,
        dtype,
        bool(facts.const),
        facts.element_size,
        facts.element_alignment,
    )


def _scalar_dtype(number: int, size: int, element: str) -> str | None:
    if number == ord("b"):
        return "bool"
    if number in _NUMBER_KINDS:
        return f"{_NUMBER_KINDS[number]}{8 * size}"
    named = (dtype for dtype, names in _NAMED_SCALARS.items() if re.fullmatch(names, element))
    return next(named, None)


def _lane_dtype(element: str, size: int) -> str | None:
    vector = _VECTOR.fullmatch(element)
    if vector is None:
        return _PAIRS.get(element)
    lane, lanes = vector[1], int(vector[2])
    kind = "float" if lane in ("float", "double") else "uint" if lane[0] == "u" else "int"
    # Some HIP releases pad three lanes to four.
    return f"{kind}{8 * size // (lanes if size % lanes == 0 else 4)}"


def _respell(spelling: str) -> str:
    """Give HIP's vector types the names that the user wrote."""
    return _HIP_VECTOR.sub(
        lambda match: match[1].replace("unsigned ", "u").replace(" ", "") + match[2], spelling
    )


def _describe(facts: _Facts) -> str:
    """Stand in for a spelling that could not be read."""
    size = facts.element_size
    element = _scalar_dtype(facts.number, size, "") or f"<{size}-byte type>"
    return "const " * facts.const + element + "*" * (facts.passed == _BY_POINTER)
