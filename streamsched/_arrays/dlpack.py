"""Reads DLPack capsules."""

from __future__ import annotations

import ctypes
from typing import Any, Final, NamedTuple

import numpy as np

from .._memory import EXTENSIONS, MAX_DIMENSIONS, Shape, dtype_named

CPU: Final = 1
CUDA: Final = 2
ROCM: Final = 10
CUDA_MANAGED: Final = 13
#: Ordinary memory, and what CUDA and ROCm have pinned.
ON_HOST: Final = (CPU, 3, 11)

#: The flags for a read-only tensor and for a copy, writes to which its owner would never see.
_READ_ONLY: Final = 1 | 2
_KINDS: Final = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
#: NumPy's 128-bit float is not DLPack's.
_BITS: Final = {
    **dict.fromkeys("iu", (8, 16, 32, 64)),
    "f": (16, 32, 64),
    "c": (64, 128),
    "b": (8,),
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Description(NamedTuple):
    address: int
    shape: Shape
    strides: Shape | None
    dtype: np.dtype[Any]
    readonly: bool


def describe(capsule: Any) -> Description:
    """Read a capsule without consuming it, so that it frees the memory when it goes."""
    tensor, flags = _open(capsule)
    dtype = _dtype(tensor)
    if not 0 <= tensor.ndim <= MAX_DIMENSIONS or (tensor.ndim and not tensor.shape):
        raise ValueError(f"the tensor has no shape of 0 to {MAX_DIMENSIONS} dimensions")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = None
    if tensor.strides:
        # CuPy has divided negative strides as unsigned numbers. Wrapping around undoes that.
        steps = tensor.strides[: tensor.ndim]
        strides = tuple(ctypes.c_int64(step * dtype.itemsize).value for step in steps)
    return Description(
        tensor.data + tensor.byte_offset, shape, strides, dtype, bool(flags & _READ_ONLY)
    )


def _open(capsule: Any) -> tuple[_Tensor, int]:
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"__dlpack__ returned {type(capsule).__name__}, not a capsule")
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise ValueError(f"__dlpack__ returned a capsule named {name!r}, not an unused tensor")
    managed = _Versioned.from_address(_pointer_of(capsule, name))
    if managed.major != 1:
        raise ValueError(f"version {managed.major} of DLPack is unknown")
    return managed.tensor, managed.flags


def _dtype(tensor: _Tensor) -> np.dtype[Any]:
    extra = next((name for name, code in EXTENSIONS.items() if code == tensor.code), None)
    sizes = _BITS.get(_KINDS.get(tensor.code, ""), ())
    if extra is not None:
        sizes = (16,) if extra == "bfloat16" else (8,)
    if tensor.lanes != 1 or tensor.bits not in sizes:
        raise TypeError(
            f"NumPy has no dtype for DLPack's code {tensor.code} with {tensor.bits} bits "
            f"and {tensor.lanes} lanes"
        )
    if extra is None:
        return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
    return dtype_named(extra)
