"""What a kernel is compiled for: its arguments' types, and all that Triton would assume of them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import numpy as np
import triton.language as tl

from .._arrays import Array, checked_dtype, is_some_array, not_an_array
from .._calls import Parameter as GraphParameter
from .._calls import is_array
from .._compile import Parameter
from .._containers import overwrite, read, unmarked
from .._engine import READ
from .compiler import OPTIONS, JITCallable
from .native import DIVISIBLE, ONE, UNSIGNED, WIDE, traits
from .shown import for_grid

#: A parameter's place, then the place in each tuple on the way to a value.
Path = tuple[int, ...]

#: NumPy's names for Triton's types.
DTYPES: Final = {
    "u1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5": "float8_e5m2",
    "fp8e5b16": "float8_e5m2fnuz",
}
_TYPES: Final = {dtype: name for name, dtype in DTYPES.items()}
_POINTER_SIZE: Final = 8
#: Triton adds two pointers to every kernel: to its scratch memory, and to its profiler's.
_HIDDEN: Final = ("the scratch memory", "the profiler's memory")


class Slot(NamedTuple):
    """A value that is passed at run time."""

    path: Path
    #: That of its parameter.
    name: str
    #: Triton's, such as `i32` or `*fp16`.
    type: str
    #: Triton's letters: `D` if it divides by 16, and `S` for an array that 32 bits can span.
    hints: str

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("*")


@dataclass
class Signature:
    #: By parameter. A tuple has a tuple of types.
    types: dict[str, Any] = field(default_factory=dict)
    constants: dict[Path, Any] = field(default_factory=dict)
    slots: list[Slot] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    def key(self) -> Hashable:
        constants = tuple((path, _frozen(value)) for path, value in self.constants.items())
        return repr(self.types), constants, tuple(self.slots), repr(sorted(self.options.items()))

    def parameters(self, written: Collection[str]) -> tuple[Parameter, ...]:
        """Describe the slots and the hidden pointers, each at its natural alignment."""
        found, end = [], 0
        for slot in self.slots:
            dtype = DTYPES[slot.type.removeprefix("*k").removeprefix("*")]
            width = 1 if dtype == "bool" else _width(dtype)
            size = _POINTER_SIZE if slot.is_pointer else width
            offset = end + -end % size
            end = offset + size
            label = f"argument {slot.name}" + "".join(f"[{place}]" for place in slot.path[1:])
            if slot.is_pointer:
                facts = slot.name not in written, width, 16 if "D" in slot.hints else width
                found.append(Parameter("pointer", dtype, offset, size, dtype, *facts, label=label))
            else:
                found.append(Parameter("scalar", dtype, offset, size, dtype, label=label))
        end += -end % _POINTER_SIZE
        for place, label in enumerate(_HIDDEN):
            offset = end + place * _POINTER_SIZE
            found.append(Parameter("pointer", "void*", offset, _POINTER_SIZE, label=label))
        return tuple(found)


class Call:
    """One set of arguments for a `@triton.jit` function, sorted into constants and values."""

    def __init__(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._name = fn.__name__
        self.signature = Signature()
        #: One for each slot, with its mark.
        self.values: list[Any] = []
        self.signature.options = {key: _plain(kwargs[key]) for key in kwargs if key in OPTIONS}
        for key, value in self.signature.options.items():
            _require_constant(f"{self._name}: {key}", value)
        named = {key: kwargs[key] for key in kwargs if key in fn.arg_names or key not in OPTIONS}
        try:
            bound = fn.signature.bind(*args, **named)
        except TypeError as error:
            raise TypeError(f"{self._name}({', '.join(fn.arg_names)}): {error}") from None
        bound.apply_defaults()
        #: What a grid's function gets.
        self.meta = kwargs | {name: for_grid(value) for name, value in bound.arguments.items()}
        for parameter in fn.params:
            value, path = bound.arguments[parameter.name], (parameter.num,)
            self.signature.types[parameter.name] = self._add(parameter, path, value, None)

    def _add(self, parameter: Any, path: Path, value: Any, mode: int | None) -> Any:
        given, mode = unmarked(value, mode)
        given, annotation = _plain(given), parameter.annotation_type
        label = f"{self._name}: argument {parameter.name}"
        if parameter.is_constexpr:
            return self._add_constant(label, path, given)
        if isinstance(given, tuple):
            items = [self._add(parameter, (*path, at), one, mode) for at, one in enumerate(given)]
            return getattr(given, "_make", tuple)(items)
        varies = isinstance(given, GraphParameter)
        value = _plain(given.default) if varies else given
        known = max(traits(value), 0)
        if is_array(value):
            kind = "*" + "k" * parameter.is_const + _element_type(value, label)
            hints = "S" * (isinstance(value, Array) and not known & WIDE)
            given = given if mode is None else read(given) if mode == READ else overwrite(given)
        elif isinstance(value, int | float):
            known &= ~(ONE | DIVISIBLE) if varies else known
            if known & ONE and not annotation and not parameter.do_not_specialize:
                return self._add_constant(label, path, value)
            kind, hints = _number_type(value, known), ""
        elif given is None and annotation.startswith("*"):
            kind, hints = annotation, ""
        elif value is None or isinstance(value, str | tl.constexpr | tl.dtype | JITCallable):
            return self._add_constant(label, path, given)
        else:
            raise _unfit(label, value)
        kind = annotation or kind
        if kind.removeprefix("*k").removeprefix("*") not in DTYPES:
            raise TypeError(f"{label} has the type {kind}, for which NumPy has no dtype")
        vague = parameter.do_not_specialize or parameter.do_not_specialize_on_alignment
        if known & DIVISIBLE and not vague and kind[0] in "*iu" and kind != "u1":
            hints = "D" + hints
        self.signature.slots.append(Slot(path, parameter.name, kind, hints))
        self.values.append(given)
        return kind

    def _add_constant(self, label: str, path: Path, value: Any) -> str:
        _require_constant(label, value)
        self.signature.constants[path] = value.value if isinstance(value, tl.constexpr) else value
        return "constexpr"


def _require_constant(label: str, value: Any) -> None:
    for one in value if isinstance(value, tuple) else ():
        _require_constant(label, one)
    if is_array(value) or isinstance(value, GraphParameter):
        raise TypeError(f"{label} is compiled in, so it cannot be {type(value).__name__}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.shape):
        return value.item()
    return value


def _width(dtype: str) -> int:
    return int(dtype.partition("_")[0].lstrip("bfloatuin")) // 8


def _element_type(array: Any, label: str) -> str:
    if (kind := _type_for(array.dtype)) is None:
        raise TypeError(f"{label} got a {array.dtype} array, and Triton has no such type")
    return kind


@functools.lru_cache(64)
def _type_for(dtype: Any) -> str | None:
    return _TYPES.get(checked_dtype(dtype).name)


def _number_type(value: float, known: int) -> str:
    if isinstance(value, bool | float):
        return "u1" if isinstance(value, bool) else "fp32"
    return "u64" if known & UNSIGNED else "i64" if known & WIDE else "i32"


def _unfit(label: str, value: object) -> Exception:
    kind = type(value).__name__
    if kind == "TensorDescriptor":
        fix = "pass its array, and call tl.make_tensor_descriptor in the kernel"
        return TypeError(f"{label} is a TensorDescriptor; {fix}")
    if is_some_array(value):
        return not_an_array(label, value)
    return TypeError(f"{label} takes an array, a number, None or a tuple of them, not {kind}")


def _frozen(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return type(value), tuple(map(_frozen, value))
    # Hashing a function would parse it, and its text is only its name.
    text = str(id(value)) if isinstance(value, JITCallable) else repr(value)
    return type(value).__qualname__, text
