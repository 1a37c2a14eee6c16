"""A kernel's parameter types, as its own compiler sees them.

Put `PROBE` ahead of the user's source, and have the compiler mangle `signature_type(name)`. A host
compiler does that with `typeid(...).name()`; NVRTC and hiprtc do it with `probe_expression(name)`
as a name expression. `decode` reads either.
"""

from __future__ import annotations

import re
from importlib.resources import files
from typing import NamedTuple

from .._errors import CompileError
from .mangling import template_arguments
from .program import Parameter
from .source import check_name

PROBE = files(__package__).joinpath("signature.h").read_text()

_FACTS = re.compile(r"17streamsched_factsIJ((?:Ly\d+E)*)EE")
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
_HIP_VECTOR = re.compile(r"HIP_vector_type<([a-z ]+), ([1-4])>")


class _Facts(NamedTuple):
    """One parameter's facts, in the order of `Describe` in signature.h."""

    passed: int
    size: int
    alignment: int
    const: int
    number: int
    element_size: int
    element_alignment: int


def signature_type(name: str) -> str:
    """Return the C++ type that describes the kernel `name`."""
    return f"streamsched_traits::Describe<decltype(&{check_name(name)})>::type"


def probe_expression(name: str) -> str:
    """Return a name expression whose lowered name describes the kernel `name`."""
    return f"streamsched_probe<{signature_type(name)}>"


def decode(mangled: str, name: str = "the kernel") -> tuple[Parameter, ...]:
    """Return the parameters that a mangled probe describes, each at its natural alignment."""
    match = _FACTS.search(mangled)
    if match is None:
        raise CompileError(f"cannot read the parameters of {name} from the symbol {mangled!r}")
    numbers = [int(number) for number in re.findall(r"\d+", match[1])]
    count = len(numbers) // len(_Facts._fields)
    spellings = template_arguments(mangled, "streamsched_signature")[1:]
    parameters = []
    end = 0
    for index in range(count):
        facts = _Facts(*numbers[index::count])
        spelling = _respell(spellings[index]) if index < len(spellings) else _describe(facts)
        if facts.passed == _BY_REFERENCE:
            raise CompileError(
                f"{name}: parameter {index + 1} ({spelling}) is a reference; "
                "take it by value or by pointer"
            )
        offset = end + -end % facts.alignment
        parameters.append(_parameter(facts, spelling, offset))
        end = offset + facts.size
    return tuple(parameters)


def _parameter(facts: _Facts, spelling: str, offset: int) -> Parameter:
    element = re.sub(r"^(const |volatile )+|(\[\d+\])*\*$", "", spelling)
    scalar = _scalar_dtype(facts, element)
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


def _scalar_dtype(facts: _Facts, element: str) -> str | None:
    if facts.number == ord("b"):
        return "bool"
    if facts.number:
        return f"{_NUMBER_KINDS[facts.number]}{8 * facts.element_size}"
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
    element = _scalar_dtype(facts, "") or f"<{facts.element_size}-byte type>"
    return "const " * facts.const + element + "*" * (facts.passed == _BY_POINTER)
