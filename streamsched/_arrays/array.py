"""Device arrays."""

from __future__ import annotations

import itertools
import math
import operator
import reprlib
from typing import Any, Final, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._backends import HOST, Device
from .._errors import OutOfMemoryError
from .._memory import MAX_DIMENSIONS, Shape, View, dtype_named
from .._runtime import DeviceState
from .._torch import tensors
from . import export
from .native import ArrayBase, packed_array, publish


class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


DType: TypeAlias = DTypeLike | _TorchDType

#: Bytes watched past an array's end under `check=True`. Pool blocks get as many of padding.
GUARD: Final = 256


class Array(ArrayBase):
    """Typed device memory. Only tasks can read or write it.

    Slices, reshapes and views share the memory, which is freed once the last of them is gone and
    its tasks have ended.
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.dtype

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> int:
        return math.prod(self._view.shape)

    @property
    def nbytes(self) -> int:
        return self._view.nbytes

    @property
    def device(self) -> Device:
        return self._state.device

    @property
    def address(self) -> int:
        """Where its first element is on the device, or 0 if it has none.

        A kernel that finds it in a struct argument counts as reading and writing the whole array.
        From anywhere else, pass the array in `uses=` as well.
        """
        return publish(self)

    def record_stream(self, stream: Any) -> None:
        """Once the array is dropped, reuse its memory only after the work then on this stream."""
        export.record_stream(self, stream)

    def reshape(self, *shape: Any) -> Array:
        """Return a contiguous array under another shape. One length may be -1."""
        view = self._view
        wanted = list(_integers(shape[0] if len(shape) == 1 else shape))
        known = math.prod(length for length in wanted if length != -1)
        if wanted.count(-1) == 1 and known and not self.size % known:
            wanted[wanted.index(-1)] = self.size // known
        if min(wanted, default=0) < 0 or math.prod(wanted) != self.size:
            raise ValueError(f"cannot reshape an array of shape {view.shape} to {tuple(wanted)}")
        if not view.contiguous:
            raise ValueError("cannot reshape a strided slice; copy it to a new array first")
        return self._with(view.at(view.address, tuple(wanted)))

    def view(self, dtype: DType) -> Array:
        """Return the same bytes as another dtype. The last axis takes up any change in size."""
        view, new = self._view, checked_dtype(dtype)
        shape, strides, size = view.shape, view.strides, view.dtype.itemsize
        if new.itemsize != size:
            if not shape or (shape[-1] > 1 and strides[-1] != size):
                raise ValueError(f"viewing {view.dtype} as {new} needs a contiguous last axis")
            length, rest = divmod(shape[-1] * size, new.itemsize)
            if rest:
                raise ValueError(f"{shape[-1] * size} bytes in the last axis are no whole {new}s")
            shape, strides = (*shape[:-1], length), (*strides[:-1], new.itemsize)
        return self._with(view.at(view.address, shape, strides, new))

    def __len__(self) -> int:
        if not self._view.shape:
            raise TypeError("a 0-dimensional array has no length")
        return self._view.shape[0]

    __getitem__ = ArrayBase._index

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a device array cannot be assigned to; use sched.fill or sched.copy")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a device array cannot be read directly; await sched.to_host(array)")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be pickled or copied; await sched.to_host(array)")

    def __dlpack_device__(self) -> tuple[int, int]:
        return export.dlpack_device(self)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export without a copy, ordering the consumer's stream after pending tasks."""
        return export.dlpack(self, stream, max_version, dl_device, copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return export.cuda_array_interface(self)

    def __repr__(self) -> str:
        return f"<Array {self.dtype}{list(self.shape)} on {self.device}>"


def allocate(state: DeviceState, shape: Shape, dtype: np.dtype[Any]) -> Array:
    nbytes, runtime = math.prod(shape) * dtype.itemsize, state.runtime
    if not nbytes:
        tracker = runtime.address_tracker
        return Array(state, View(0, shape, None, dtype, state.number, tracker))
    padding = GUARD if runtime.check else 0
    try:
        block = state.allocator.allocate(nbytes, padding, insist=not runtime.options.host_fallback)
    except OutOfMemoryError:
        if not runtime.options.host_fallback:
            raise
        block = runtime.pinned.allocate(nbytes, padding)
        return packed_array(Array, state, block, shape, dtype, HOST)
    return packed_array(Array, state, block, shape, dtype, state.number)


def checked_shape(shape: Any, dtype: np.dtype[Any]) -> Shape:
    lengths = _integers(shape)
    if min(lengths, default=0) < 0:
        raise ValueError(f"the shape {lengths} has a negative length")
    if math.prod(lengths) * dtype.itemsize >> 63:
        raise ValueError(f"an array of shape {lengths} is too big")
    return lengths


def checked_dtype(dtype: DType) -> np.dtype[Any]:
    result = dtype_named(tensors.name_of_dtype(dtype))
    if result.hasobject or not result.itemsize or result.subdtype is not None:
        raise TypeError(f"device memory holds plain values of a fixed size, not dtype {result}")
    return result


def _integers(shape: Any) -> Shape:
    given = itertools.islice(shape if np.iterable(shape) else (shape,), MAX_DIMENSIONS + 1)
    try:
        lengths = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(
            f"a shape is an integer or a sequence of them, not {reprlib.repr(shape)}"
        ) from None
    if len(lengths) > MAX_DIMENSIONS:
        raise ValueError(f"an array has at most {MAX_DIMENSIONS} dimensions")
    return lengths
