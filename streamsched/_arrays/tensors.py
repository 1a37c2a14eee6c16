"""PyTorch's tensors as host arrays. Whoever has one has imported PyTorch, so this never does."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import GPU_BACKENDS, Device
from .._memory import ndarray_at
from . import dlpack


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dense(value: Any) -> bool:
    """Whether it is a tensor whose elements lie in its own memory, by strides."""
    if not is_tensor(value):
        return False
    torch = sys.modules["torch"]
    return (
        value.layout is torch.strided
        and not (value.is_quantized or value.is_nested or value.is_meta)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


def is_on_host(value: Any) -> bool:
    return is_dense(value) and value.is_cpu


def resolved(tensor: Any) -> Any:
    """Return a tensor whose bytes are its values. It is a copy if PyTorch kept a sign in a flag."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def bits(tensor: Any) -> NDArray[Any]:
    """Return a CPU tensor as an array, with integers for a dtype that NumPy lacks."""
    tensor = resolved(tensor)
    try:
        array: NDArray[Any] = tensor.numpy()
    except TypeError:
        integer = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
        array = tensor.view(integer).numpy()
    return array


def host_array(tensor: Any, call: str, label: object, written: bool = False) -> NDArray[Any]:
    """Return an array over a CPU tensor's memory."""
    if written and (tensor.is_conj() or tensor.is_neg()):
        raise ValueError(f"{call}: {label} has its sign in a flag, so its bytes are not its values")
    array = bits(tensor)
    if array.dtype.kind != "i" or not (tensor.is_floating_point() or tensor.is_complex()):
        return array
    try:
        return array.view(dlpack.dtype_named(tensor.dtype))
    except TypeError as error:
        raise TypeError(f"{call}: {label}: {error}") from None


def extent(tensor: Any) -> NDArray[Any]:
    """Return an array that only tells a CPU tensor's bytes. `numpy()` would forbid a `resize_`."""
    size = tensor.element_size()
    if not tensor.numel():
        return np.empty(0)
    strides = tuple(stride * size for stride in tensor.stride())
    return ndarray_at(tensor.data_ptr(), tuple(tensor.shape), strides, f"|V{size}", tensor)


def device_for(torch: Any, device: Device, call: str) -> Any:
    """Return PyTorch's name for one of our devices."""
    if device.backend not in GPU_BACKENDS:
        return torch.device("cpu")
    if not (torch.version.hip if device.backend == "hip" else torch.version.cuda):
        raise RuntimeError(
            f"{call}: PyTorch {torch.__version__} was not built for {device}; "
            f"install a build that was, or use the device 'cpu'"
        )
    return torch.device("cuda", device.index)
