"""CuPy as a `Library`, which libraries.py describes. With no GPU, NumPy stands in."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._backends import GPU_BACKENDS, Device
from .._memory import Shape
from .._runtime import Stream

#: The per-thread stream would be another one on our threads. The null one follows them all.
_PER_THREAD: Final = 2


def owns(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def locate(array: Any, raw: bool) -> tuple[int, int, Shape, Shape | None, np.dtype[Any], object]:
    owner = array if array.base is None else array.base
    return array.device.id, array.data.ptr, array.shape, array.strides, array.dtype, owner


def current_handle(index: int) -> int | None:
    return int(current_stream(index).ptr) if sys.modules.get("cupy") else None


def current_stream(index: int) -> Any:
    cuda = sys.modules["cupy"].cuda
    stream = cuda.get_current_stream(index)
    return cuda.Stream.null if stream.ptr == _PER_THREAD else stream


def stream_at(device: Device, handle: int | None) -> Any:
    try:
        cuda = importlib.import_module("cupy").cuda
    except ModuleNotFoundError as error:
        error.add_note("with_cupy needs cupy; install the build that fits your device.")
        raise
    if not handle:
        return cuda.Stream.null
    with cuda.Device(device.index):
        if hasattr(cuda.Stream, "from_external"):  # It replaces ExternalStream in CuPy 14.
            return cuda.Stream.from_external(Stream(0, device, "compute", handle))
        return cuda.ExternalStream(handle, device.index)


def modes() -> None:
    return None


def run(stream: Any, wanted: Any, body: Callable[[], Any]) -> Any:
    """The engine has bound the device, which is where CuPy looks for it."""
    with nullcontext() if stream is None else stream:
        return body()


def adopt(array: Any, lend: Callable[[Any], Any], endings: list[Callable[[], None]] | None) -> Any:
    return (sys.modules["cupy"] if array.device.backend in GPU_BACKENDS else np).from_dlpack(array)


def snapshot(array: Any, stream: Any, host: NDArray[Any]) -> Any:
    with array.device, nullcontext() if stream is None else stream:
        try:
            return array.copy(order="C")
        except MemoryError:
            host[...] = array.get()
            return None


def share(array: Any, stream: Any) -> None:
    """CuPy cannot be told."""
