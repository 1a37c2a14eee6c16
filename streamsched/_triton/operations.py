"""The operations in which Triton's interpreter would crash the process, or differ from a GPU.

It follows any pointer, computes on the bits of a bfloat16 as on an integer, rounds to narrow floats
wrongly, and has no `libdevice`.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import Any, Final, NamedTuple

import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from .._arrays import checked_dtype
from .._errors import ClosedError, HazardError
from .signature import DTYPES

_SAME_NAME: Final = (
    "cbrt", "ceil", "copysign", "cos", "cosh", "exp", "exp2", "expm1", "fabs", "floor", "fmax",
    "fmin", "fmod", "hypot", "isinf", "isnan", "ldexp", "log", "log10", "log1p", "log2",
    "nextafter", "rint", "signbit", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
)  # fmt: skip
_INVERSES: Final = ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")
_LIBDEVICE: Final[dict[str, Callable[..., Any]]] = {
    **{name: getattr(np, name) for name in _SAME_NAME},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES},
    **{name: np.vectorize(getattr(math, name), [float]) for name in ("erf", "erfc")},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("llrint", "nearbyint"), np.rint),
    **dict.fromkeys(("abs", "llabs"), np.abs),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    "divide": np.divide,
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)),
}


@functools.cache
def _dtype_named(name: str) -> np.dtype[Any]:
    short = re.sub(r"^(u?)int", lambda match: match[1] or "i", "uint1" if name == "int1" else name)
    if short not in DTYPES:
        raise NotImplementedError(f"NumPy has no dtype for {name}")
    return checked_dtype(DTYPES[short])


def dtype_of(kind: Any) -> np.dtype[Any]:
    """Return the dtype that holds a type of Triton's, or its elements."""
    return _dtype_named("uint64" if kind.scalar.is_ptr() else kind.scalar.name)


def _is_narrow(kind: Any) -> bool:
    return bool(kind.is_floating() and kind.primitive_bitwidth < 32)


def _widened(handle: Any) -> NDArray[Any]:
    data: NDArray[Any] = handle.data
    return data.astype(np.float32) if _is_narrow(handle.dtype.scalar) else data


def _as_bits(handle: Any) -> Any:
    """The interpreter's native loads and stores know only NumPy's own dtypes."""
    kind = handle.get_element_ty()
    if not _is_narrow(kind):
        return handle
    bits = tl.uint16 if kind.primitive_bitwidth == 16 else tl.uint8
    if handle.dtype.scalar.is_ptr():
        return TensorHandle(handle.data, tl.pointer_type(bits))
    return TensorHandle(handle.data.view(dtype_of(bits)), bits)


class Reach(NamedTuple):
    """What a launch may touch, as pairs of a first address and an end, and for how long."""

    readable: list[tuple[int, int]]
    writable: list[tuple[int, int]]
    has_ended: Callable[[], bool]


class Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    """There is one, which `compiler.language` guards."""

    #: That of the launch that is running.
    reach: Reach

    def __init__(self) -> None:
        super().__init__()
        # Its checks for overflow triple the work, and report nothing unless debugging.
        self.options: Any = dataclasses.replace(self.options, sanitize_overflow=False)

    # Memory

    def create_masked_load(self, ptrs: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
        self._check(ptrs, mask, False)
        kind, other = ptrs.get_element_ty(), None if other is None else _as_bits(other)
        bits = super().create_masked_load(_as_bits(ptrs), mask, other, *rest, **more)
        return self.create_bitcast(bits, kind)

    def create_masked_store(self, ptrs: Any, value: Any, mask: Any, *rest: Any) -> Any:
        self._check(ptrs, mask, True)
        return super().create_masked_store(ptrs, _as_bits(value), mask, *rest)

    def create_atomic_cas(self, ptrs: Any, old: Any, new: Any, *rest: Any) -> Any:
        self._check(ptrs, None, True)
        bits = super().create_atomic_cas(ptrs, _as_bits(old), _as_bits(new), *rest)
        return self.create_bitcast(bits, old.dtype)

    def create_atomic_rmw(self, op: Any, ptrs: Any, value: Any, mask: Any, *rest: Any) -> Any:
        self._check(ptrs, mask, True)
        if not value.dtype.scalar.is_bf16():
            return super().create_atomic_rmw(op, ptrs, value, mask, *rest)
        # Only addition takes bfloat16. No other task can be using the bytes.
        old = np.zeros_like(value.data)
        for lane in zip(*np.nonzero(mask.data), strict=True):
            memory = (ctypes.c_char * 2).from_address(int(ptrs.data[lane]))
            cell = np.frombuffer(memoryview(memory), old.dtype)
            old[lane] = cell[0]
            cell += value.data[lane]
        return TensorHandle(old, value.dtype.scalar)

    def _check(self, ptrs: Any, mask: Any, writes: bool) -> None:
        readable, writable, has_ended = self.reach
        if has_ended():  # A kernel that spins must not outlast its scheduler.
            raise ClosedError("the scheduler has ended")
        addresses = ptrs.data
        if mask is not None:
            addresses = addresses[np.broadcast_to(mask.data, addresses.shape).astype(bool)]
        size = dtype_of(ptrs.get_element_ty()).itemsize
        strays = _outside(addresses, size, writable if writes else readable)
        if not strays.size:
            return
        verb, address = "wrote to" if writes else "read", int(strays.flat[0])
        if not _outside(strays.ravel()[:1], size, readable).size:
            raise HazardError(f"{verb} {address:#x}, in an array that it declared read-only")
        fix = "check its masks, and pass in uses= what it reaches through addresses"
        raise HazardError(f"{verb} {address:#x}, outside its arrays; {fix}")

    # Narrow floats

    def get_bf16(self, value: float) -> Any:
        return self.cast_impl(self.get_fp32(value), tl.bfloat16)

    def cast_impl(self, source: Any, kind: Any) -> Any:
        return TensorHandle(_widened(source).astype(dtype_of(kind)), kind.scalar)

    def create_fp_to_fp(self, source: Any, kind: Any, rounding: Any) -> Any:
        exact, dtype = _widened(source), dtype_of(kind)
        if dtype.itemsize == 1:  # A GPU saturates.
            import ml_dtypes

            most = float(ml_dtypes.finfo(dtype).max)
            exact = np.clip(exact, -most, most)
        rounded = exact.astype(dtype)
        if rounding == ir.ROUNDING_MODE.RTZ:
            grew = np.abs(rounded.astype(exact.dtype)) > np.abs(exact)
            rounded = np.where(grew, np.nextafter(rounded, np.zeros_like(rounded)), rounded)
        return TensorHandle(rounded, kind.scalar)

    def create_dot(self, a: Any, b: Any, c: Any, *precision: Any) -> Any:
        total = _widened(c)
        total = np.matmul(_widened(a), _widened(b), dtype=total.dtype) + total
        return TensorHandle(total.astype(c.data.dtype), c.dtype.scalar)

    # Libraries

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, args: list[Any], kind: Any, pure: bool
    ) -> Any:
        name = symbol.removeprefix("__nv_").removeprefix("fast_")
        # The last letter may be the type, as in tanhf and isnand.
        function = _LIBDEVICE.get(name) or (name[-1] in "fd" and _LIBDEVICE.get(name[:-1]))
        if not function:
            raise NotImplementedError(f"the CPU device has no libdevice.{name}")
        wide = [arg.data.astype(float) if arg.dtype.is_floating() else arg.data for arg in args]
        return TensorHandle(np.asarray(function(*wide)).astype(dtype_of(kind)), kind.scalar)


def _outside(addresses: NDArray[Any], size: int, spans: list[tuple[int, int]]) -> NDArray[Any]:
    if addresses.size:
        low, high = int(addresses.min()), int(addresses.max()) + size
        if any(start <= low and high <= stop for start, stop in spans):
            return addresses.ravel()[:0]
    for start, stop in spans:
        addresses = addresses[(addresses < start) | (addresses > stop - size)]
    return addresses


def _sum(self: Any, block: Any) -> Any:
    """One after another in bfloat16, the terms would soon be too small to count."""
    total = np.sum(_widened(block.handle), axis=self.axis, keepdims=self.keep_dims)
    return self.to_tensor(total, block.dtype)


def _scaled_operand(handle: Any) -> Any:
    return interpreter._e2m1_to_f32(handle.data) if handle.dtype == tl.uint8 else _widened(handle)


#: An owner, a name and what stands there while a kernel runs.
PATCHES: Final = (
    (interpreter, "_get_np_dtype", dtype_of),
    (interpreter, "_mxfp_value_handle_to_float32", _scaled_operand),
    (interpreter.ReduceOps, "sum", _sum),
    (tl.tensor, "__index__", lambda self: self.handle.data.item()),  # Triton 3.6 with NumPy 2.4
)
