"""PyTorch as a `Library`, which `_arrays/libraries.py` describes."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import Device
from .._memory import Shape
from . import devices, tensors
from .native import adopt, current_handle, modes, run

__all__ = [
    "adopt", "current_handle", "current_stream", "locate", "modes", "name_of_model", "owns", "run",
    "share", "snapshot", "stream_at",
]  # fmt: skip


def owns(value: Any) -> bool:
    return tensors.is_dense(value) and value.is_cuda


def locate(array: Any, raw: bool) -> tuple[int, int, Shape, Shape | None, np.dtype[Any], object]:
    layout = tuple(array.shape), tensors.strides_of(array), tensors.dtype_of(array, raw)
    base = array._base
    return array.device.index, array.data_ptr(), *layout, array if base is None else base


def current_stream(index: int) -> Any:
    return sys.modules["torch"].cuda.current_stream(index)


def stream_at(device: Device, handle: int | None) -> Any:
    cuda, place = devices.load().cuda, devices.theirs(device, "with_torch")
    return cuda.ExternalStream(handle, place) if handle else cuda.default_stream(place)


def snapshot(array: Any, stream: Any, host: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    with nullcontext() if stream is None else torch.cuda.stream(stream):
        try:
            return array.detach().clone(memory_format=torch.contiguous_format)
        except torch.cuda.OutOfMemoryError:
            target = torch.from_numpy(host.reshape(-1).view(np.uint8))
            target.view(array.dtype).view(array.shape).copy_(array.detach())
            return None


def share(array: Any, stream: Any) -> None:
    array.record_stream(stream)


def name_of_model(model: Any) -> str | None:
    """Return the name of a module's class, also if `torch.compile` has wrapped it."""
    nn = sys.modules.get("torch.nn")
    if nn is None or not isinstance(model, nn.Module):
        return None
    return type(getattr(model, "_orig_mod", model)).__name__
