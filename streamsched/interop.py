"""Run PyTorch and CuPy code as tasks, and models that are larger than the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ._arrays import CUPY, TORCH
from ._backends import Device
from ._calls import adapt
from ._offload import offload
from ._torch import devices

__all__ = ["offload", "torch_device", "with_cupy", "with_torch"]

_T = TypeVar("_T")


def with_torch(fn: Callable[..., _T], *, independent: bool = False) -> Callable[..., _T]:
    """Adapt a function, a method or a module for `run_on_stream`: it gets tensors for `Array`s.

    Calls run one at a time, in program order, on the caller's stream and in the caller's modes.
    `independent` says that they share nothing that is written, so that they may overlap.
    """
    return adapt("with_torch", TORCH, fn, independent)


def with_cupy(fn: Callable[..., _T], *, independent: bool = False) -> Callable[..., _T]:
    """Like `with_torch`, with CuPy's arrays. With no GPU they are NumPy's."""
    return adapt("with_cupy", CUPY, fn, independent)


def torch_device(device: Device) -> Any:
    """Return the `torch.device` on which `with_torch` gives the tensors of one of our devices."""
    if not isinstance(device, Device):
        kind = type(device).__name__
        raise TypeError(f"torch_device takes a Device, such as sched.current_device, not {kind}")
    return devices.theirs(device, "torch_device")
