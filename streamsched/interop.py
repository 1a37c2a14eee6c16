"""Run PyTorch and CuPy code as tasks, through `Scheduler.run_on_stream`."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np

from ._arrays import Array
from ._backends import GPU_BACKENDS
from ._calls import transform
from ._runtime import Stream

__all__ = ["with_cupy", "with_torch"]

_T = TypeVar("_T")
#: Makes a stream current in a framework until the stack closes, and returns its array converter.
_Enter = Callable[[Stream, ExitStack], Callable[[Array], Any]]


def with_torch(fn: Callable[..., _T]) -> Callable[..., _T]:
    """Adapt `fn(*args)` for `run_on_stream`: it gets tensors, with the task's stream current.

    The tensors share the arrays' memory. On the CPU device and the simulator they are CPU tensors.
    """
    return _adapt("with_torch", fn, _enter_torch)


def with_cupy(fn: Callable[..., _T]) -> Callable[..., _T]:
    """Adapt `fn(*args)` for `run_on_stream`: it gets CuPy arrays, with the task's stream current.

    They share the arrays' memory. On the CPU device and the simulator they are NumPy arrays.
    """
    return _adapt("with_cupy", fn, _enter_cupy)


def _adapt(adapter: str, fn: Callable[..., _T], enter: _Enter) -> Callable[..., _T]:
    if not callable(fn):
        raise TypeError(f"{adapter} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{adapter} runs its function on a thread, so that cannot be async")

    def adapted(stream: Stream, /, *args: Any) -> _T:
        if not isinstance(stream, Stream):
            raise TypeError(f"a function from {adapter} is run by sched.run_on_stream")
        with ExitStack() as stack:
            convert = enter(stream, stack)
            return fn(
                *transform(args, lambda one, _: convert(one) if isinstance(one, Array) else one)
            )

    # Not functools.wraps, which would copy a model's whole __dict__ and hide the signature.
    adapted.__name__ = getattr(fn, "__name__", type(fn).__name__)
    return adapted


def _enter_torch(stream: Stream, stack: ExitStack) -> Callable[[Array], Any]:
    torch, device = _framework("torch"), stream.device
    if device.backend in GPU_BACKENDS:
        if not (torch.version.hip if device.backend == "hip" else torch.version.cuda):
            raise RuntimeError(
                f"with_torch: PyTorch {torch.__version__} was not built for {device}; "
                f"install a build that was, or use Scheduler('cpu')"
            )
        stack.enter_context(torch.cuda.device(device.index))
        external = torch.cuda.ExternalStream(stream.handle, device.index)
        stack.enter_context(torch.cuda.stream(external))

    def tensor(array: Array) -> Any:
        # PyTorch would end the process.
        if any(stride < 0 for stride in array._view.strides):
            raise ValueError("with_torch: a tensor cannot be a reversed slice; use flip() inside")
        return torch.from_dlpack(array)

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
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        error.add_note(f"with_{name} needs {name}; install the build that fits your device.")
        raise
