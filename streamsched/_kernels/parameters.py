"""Converts and checks one kernel argument. The binder skips this for the usual cases."""

from __future__ import annotations

import functools
import math
import numbers
import struct
from typing import Any, Final

import numpy as np

from .._arrays import is_some_array, leaves_of, not_an_array
from .._compile import Parameter
from .._engine import READ, UPDATE
from .._memory import View
from .structs import check_layout

_FORMATS: Final = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}
_POINTER_SIZE: Final = 8


class Address(int):
    """Stands for an argument whose memory is tracked already."""


def usual_code(parameter: Parameter) -> str | None:
    """Return the `struct` code of a scalar that the binder can pack by itself."""
    code = _format(parameter)
    return code if parameter.kind == "scalar" and code in "?bBhHiIqQfd" else None


def packed(parameter: Parameter, value: Any, label: str) -> bytes:
    """Return the bytes of any argument but an `Array`."""
    return struct.pack("=" + _format(parameter), _plain_value(parameter, value, label))


def words_in(parameter: Parameter, value: Any, data: bytes) -> list[int]:
    """Return what could be addresses in a packed struct. A bare integer is taken for a number."""
    dtype = getattr(value, "dtype", None)
    if parameter.kind != "struct" and getattr(dtype, "type", None) not in (np.void, np.record):
        return []
    offsets = _word_offsets(dtype if dtype is not None and dtype.names else None, len(data))
    words = (int.from_bytes(data[at : at + _POINTER_SIZE], "little") for at in offsets)
    return [word for word in dict.fromkeys(words) if word]


@functools.lru_cache(256)
def _word_offsets(dtype: np.dtype[Any] | None, size: int) -> list[int]:
    offsets = set(range(0, size - _POINTER_SIZE + 1, _POINTER_SIZE))
    for start, leaf, count in () if dtype is None else leaves_of(dtype):
        if leaf.itemsize == _POINTER_SIZE:  # In a packed struct it may lie anywhere.
            offsets.update(range(start, start + count * _POINTER_SIZE, _POINTER_SIZE))
    return sorted(offsets)


def takes_arrays(parameter: Parameter) -> bool:
    return parameter.kind == "pointer" or (parameter.kind, parameter.size) == ("untyped", 8)


def mode_of(parameter: Parameter) -> int:
    return READ if parameter.const else UPDATE


def check_pointer(parameter: Parameter, view: View, label: str, strided: bool = False) -> bool:
    """Raise unless a parameter takes an array. Return whether it takes its dtype in any shape."""
    if not takes_arrays(parameter):
        raise TypeError(f"{label} got an array, but is no pointer")
    if not view.contiguous and not strided:
        raise ValueError(f"{label} got a strided slice; kernels take contiguous arrays, so copy it")
    if not _points_to(parameter, view):
        fix = (
            f"convert it to {parameter.dtype} before the upload"
            if parameter.dtype
            else f"its elements must be {parameter.pointee_size} bytes each"
        )
        raise TypeError(f"{label} got a {view.dtype} array; {fix}")
    check_layout(parameter, parameter.pointee_size, view.dtype, label)
    if view.address % parameter.pointee_alignment or view.nbytes % parameter.pointee_size:
        raise ValueError(
            f"{label} got a slice that is not made of whole {parameter.pointee_size}-byte "
            f"elements aligned to {parameter.pointee_alignment}"
        )
    return parameter.dtype is not None or parameter.pointee_size in (1, view.dtype.itemsize)


def _plain_value(parameter: Parameter, value: Any, label: str) -> Any:
    if isinstance(value, Address):
        return value if parameter.kind == "pointer" else struct.pack("=Q", value)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{label} would lose its mask; pass array.filled()")
    if parameter.kind == "scalar":
        return _number(parameter, value, label)
    if isinstance(value, np.ndarray) and not value.shape and parameter.kind != "pointer":
        value = value[()]
    if parameter.kind == "struct":
        return _struct(parameter, value, label)
    if value is None and parameter.size == _POINTER_SIZE:
        return 0 if parameter.kind == "pointer" else bytes(_POINTER_SIZE)
    if isinstance(value, np.ndarray):
        raise TypeError(
            f"{label} got a NumPy array that is not pinned; upload it with sched.to_device"
        )
    if is_some_array(value):
        raise not_an_array(label, value)
    if parameter.kind == "pointer":
        wanted = "a device array" if parameter.entry is None else "a list of device arrays"
        raise TypeError(f"{label} takes {wanted} or None, not {type(value).__name__}")
    if not isinstance(value, np.generic):
        raise TypeError(
            f"{label} got {type(value).__name__}, but a loaded kernel has no types; "
            f"pass a NumPy scalar, such as np.int32(n)"
        )
    return _sized(parameter, value, label)


def _format(parameter: Parameter) -> str:
    if parameter.kind == "pointer":
        return "Q"
    code = _FORMATS.get(parameter.dtype or "") if parameter.kind == "scalar" else None
    return code or f"{parameter.size}s"


def _points_to(parameter: Parameter, array: View) -> bool:
    dtype, size = array.dtype, parameter.pointee_size
    if parameter.dtype is None:
        return size == 1 or size in (dtype.itemsize, dtype.itemsize * math.prod(array.shape[-1:]))
    if not dtype.isnative:
        return False
    if dtype.name == parameter.dtype:
        return True
    if dtype.kind == "c":  # A complex number is a pair of floats.
        return size == dtype.itemsize and parameter.dtype == f"float{size * 4}"
    if dtype.names:
        return size == dtype.itemsize and all(dtype[f].name == parameter.dtype for f in dtype.names)
    # Plain char is signed on some machines and not on others.
    plain_char = "char" in parameter.spelling and "signed" not in parameter.spelling
    return plain_char and size == dtype.itemsize == 1 and dtype.kind in "iuS"


def _number(parameter: Parameter, value: Any, label: str) -> Any:
    if isinstance(value, np.ndarray) and not value.shape:
        value = value[()]
    if isinstance(value, np.generic):
        value = value.item()
    name = parameter.dtype or ""
    if name not in _FORMATS and name != "bfloat16":
        raise TypeError(f"{label} has a type that no Python number converts to")
    if not isinstance(value, numbers.Real if "float" in name else numbers.Integral):
        wanted = "a number" if "float" in name else "an integer"
        raise TypeError(f"{label} takes {wanted}, not {type(value).__name__}")
    try:
        if name == "bfloat16":
            return _bfloat16(value)
        if name == "bool" and value not in (0, 1):
            raise OverflowError
        struct.pack("=" + _FORMATS[name], value)
    except (struct.error, OverflowError):
        raise ValueError(f"{label} cannot hold {value}") from None
    return value


def _bfloat16(value: Any) -> bytes:
    """Round to the top half of a float32, ties to even."""
    (bits,) = struct.unpack("=I", struct.pack("=f", value))
    half = 0x7FC0 if math.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    if half & 0x7FFF == 0x7F80 and math.isfinite(value):
        raise OverflowError
    return struct.pack("=H", half)


def _struct(parameter: Parameter, value: Any, label: str) -> bytes:
    if isinstance(value, np.void):
        data = _sized(parameter, value, label)
        check_layout(parameter, parameter.size, value.dtype, label)
        return data
    if isinstance(value, complex | np.complexfloating):
        value = (value.real, value.imag)
    if parameter.dtype not in _FORMATS or not isinstance(value, tuple | list | np.ndarray):
        raise TypeError(f"{label} takes a NumPy structured scalar, not {type(value).__name__}")
    lane = Parameter("scalar", parameter.spelling, 0, 0, parameter.dtype)
    lanes = [_number(lane, one, label) for one in value]
    packed = struct.pack(f"={len(lanes)}{_format(lane)}", *lanes)
    if len(packed) != parameter.size:
        raise TypeError(f"{label} is {parameter.size} bytes, and got {len(lanes)} lanes")
    return packed


def _sized(parameter: Parameter, value: np.generic, label: str) -> bytes:
    dtype = value.dtype
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"{label} takes plain values in this machine's byte order, not {dtype}")
    if dtype.itemsize != parameter.size:
        hint = "; build the dtype with align=True" if dtype.names else ""
        raise TypeError(
            f"{label} is {parameter.size} bytes, and got {dtype.itemsize}: {dtype}{hint}"
        )
    return value.tobytes()
