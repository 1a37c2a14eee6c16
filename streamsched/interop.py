"""Run PyTorch and CuPy code as tasks, through `Scheduler.run_on_stream`."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from ._arrays import Array, tensors
from ._backends import GPU_BACKENDS
from ._containers import transform
from ._runtime import Stream

__all__ = ["with_cupy", "with_torch"]

_T = TypeVar("_T")
#: Makes a stream current in a framework until the stack closes, and returns its array converter.
_Enter = Callable[[Stream, ExitStack], Callable[[Array], Any]]


def with_torch(fn: Callable[..., _T]) -> Callable[..., _T]:
    """Adapt a function or method for `run_on_stream`: it gets tensors, on the task's stream.

    The tensors share the arrays' memory. On the CPU device and the simulator they are CPU tensors.
    """
    return _adapt("with_torch", fn, _enter_torch)


def with_cupy(fn: Callable[..., _T]) -> Callable[..., _T]:
    """Adapt a function or method for `run_on_stream`: it gets CuPy arrays, on the task's stream.

    They share the arrays' memory. On the CPU device and the simulator they are NumPy arrays.
    """
    return _adapt("with_cupy", fn, _enter_cupy)


def _adapt(adapter: str, fn: Callable[..., _T], enter: _Enter) -> Callable[..., _T]:
    if not callable(fn):
        raise TypeError(f"{adapter} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{adapter} runs its function on a thread, so that cannot be async")

    def adapted(*args: Any, **kwargs: Any) -> _T:
        # As a method, it gets its object first.
        place = next((at for at, arg in enumerate(args[:2]) if isinstance(arg, Stream)), None)
        if place is None:
            raise TypeError(f"a function from {adapter} is run by sched.run_on_stream")
        with ExitStack() as stack:
            convert = enter(args[place], stack)

            def adapt(value: Any) -> Any:
                return transform(value, lambda x, _: convert(x) if isinstance(x, Array) else x)

            return fn(*args[:place], *map(adapt, args[place + 1 :]), **(kwargs and adapt(kwargs)))

    # Not functools.wraps, which would copy a model's whole __dict__ and hide the signature.
    adapted.__name__ = getattr(fn, "__name__", type(fn).__name__)
    return adapted


def _enter_torch(stream: Stream, stack: ExitStack) -> Callable[[Array], Any]:
    torch, device, handle = _framework("torch"), stream.device, None
    if device.backend in GPU_BACKENDS:
        stack.enter_context(torch.cuda.device(tensors.device_for(torch, device, "with_torch")))
        handle = stream.handle
        stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(handle, device.index)))

    def tensor(array: Array) -> Any:
        # PyTorch would end the process.
        if any(stride < 0 for stride in array._view.strides):
            raise ValueError("with_torch: a tensor cannot be a reversed slice; use flip() inside")
        # Asking for the capsule here spares PyTorch's search for its device and stream.
        return torch.from_dlpack(array.__dlpack__(stream=handle))

    return tensor


def _enter_cupy(stream: Stream, stack: ExitStack) -> Callable[[Array], Any]:
    if stream.device.backend not in GPU_BACKENDS:
        return np.from_dlpack
    cupy, index = _framework("cupy"), stream.device.index
    stack.enter_context(cupy.cuda.Device(index))
    if hasattr(cupy.cuda.Stream, "from_external"):  # It replaces ExternalStream in CuPy 14.
        stack.enter_context(cupy.cuda.Stream.from_external(stream))
    else:
        stack.enter_context(cupy.cuda.ExternalStream(stream.handle, index))
    convert: Callable[[Array], Any] = cupy.from_dlpack
    return convert


def _framework(name: str) -> Any:
    try:
        return sys.modules.get(name) or importlib.import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"with_{name} needs {name}; install the build that fits your device.")
        raise
