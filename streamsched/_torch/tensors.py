"""Tensors as memory."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._memory import Shape, dtype_named, is_extension, ndarray_at


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dense(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in its own memory, by strides."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and isinstance(value, torch.Tensor)
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def is_on_host(value: Any) -> bool:
    return is_dense(value) and value.is_cpu


def name_of_dtype(given: Any) -> Any:
    """Return a name for one of PyTorch's dtypes, and anything else as it is."""
    return str(given).removeprefix("torch.") if type(given).__module__ == "torch" else given


def dtype_of(tensor: Any, raw: bool = False) -> np.dtype[Any]:
    """With `raw`, one that only has the right size."""
    return _dtype(tensor.dtype, raw)


@functools.cache
def _dtype(given: Any, raw: bool) -> np.dtype[Any]:
    if raw:
        return np.dtype(f"u{given.itemsize}" if given.itemsize <= 8 else "complex128")
    return dtype_named(name_of_dtype(given))


def strides_of(tensor: Any) -> Shape | None:
    """In bytes, or `None` if it is packed."""
    if tensor.is_contiguous():
        return None
    size = tensor.element_size()
    return tuple([stride * size for stride in tensor.stride()])


def has_hidden_sign(value: Any) -> bool:
    return is_tensor(value) and bool(value.is_conj() or value.is_neg())


def resolved(tensor: Any) -> Any:
    """Return a tensor whose bytes are its values. It is a copy if PyTorch kept a sign in a flag."""
    return tensor.detach().resolve_conj().resolve_neg() if has_hidden_sign(tensor) else tensor


def array_over(tensor: Any, raw: bool = False) -> NDArray[Any]:
    """Return a CPU tensor's memory, for as long as nobody resizes it. `numpy()` forbids that."""
    shape, dtype = tuple(tensor.shape), _dtype(tensor.dtype, raw)
    return ndarray_at(tensor.data_ptr(), shape, strides_of(tensor), dtype, tensor)


def host_array(tensor: Any, call: str, label: object, written: bool = False) -> NDArray[Any]:
    """Return an array over a CPU tensor's memory, which can no longer move."""
    if written and has_hidden_sign(tensor):
        raise ValueError(f"{call}: {label} has its sign in a flag, so its bytes are not its values")
    tensor = resolved(tensor).detach()
    try:
        dtype = dtype_of(tensor)
    except TypeError as error:
        raise TypeError(f"{call}: {label}: {error}") from None
    if is_extension(dtype):
        tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    array: NDArray[Any] = tensor.numpy().view(dtype)
    return array


def empty(shape: Shape, like: Any, label: object) -> Any:
    """Return a CPU tensor with the dtype of a tensor or of an array."""
    torch = sys.modules["torch"]
    dtype = like.dtype if is_tensor(like) else getattr(torch, like.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or not getattr(like.dtype, "isnative", True):
        raise TypeError(f"as_tensors: {label} has the dtype {like.dtype}, which PyTorch lacks")
    return torch.empty(shape, dtype=dtype, device="cpu")
