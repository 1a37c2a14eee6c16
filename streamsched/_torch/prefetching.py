"""The tensors of a batch that is moved on one thread, and used on another."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.typing import NDArray

from .._backends import GPU_BACKENDS, Device
from .._memory import ndarray_at
from . import devices, moving, tensors


def current_stream(device: Device) -> Any:
    is_there = device.backend in GPU_BACKENDS and devices.has_gpu()
    return sys.modules["torch"].cuda.current_stream(device.index) if is_there else None


class Batch:
    """Enter it around the moving. `stream` will probably use them; `None` is the default one."""

    def __init__(self, device: Device, stream: Any) -> None:
        self._device, self._stream = device, stream
        self._on_gpu: list[Any] = []
        #: Those that gradients are to flow through, each with its source.
        self._linked: list[tuple[Any, Any]] = []
        self._uses_stream = False
        self._target: Any = None
        self._contexts = ExitStack()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._contexts.close()

    def place(self, tensor: Any, call: str) -> tuple[Any, NDArray[Any]]:
        """Return a plain tensor's twin, and its bytes in the twin's order. A CPU twin has them."""
        values = tensors.resolved(tensor)
        if self._device.backend in GPU_BACKENDS:
            if self._target is None:
                self._target = devices.theirs(self._device, call)
                # This stream's memory is idle when the allocator hands it out, so any may write it.
                self._contexts.enter_context(_on(moving.side_stream(self._target)))
            self._on_gpu.append(
                moved := sys.modules["torch"].empty_like(values, device=self._target)
            )
        else:
            moved = values.detach().clone()
        if tensor.requires_grad:
            self._linked.append((moved, tensor))
        size, dtype = values.element_size(), tensors.dtype_of(values, raw=True)
        axes = sorted(zip(moved.stride(), values.shape, values.stride(), strict=True), reverse=True)
        shape, strides = tuple(one[1] for one in axes), tuple(one[2] * size for one in axes)
        return moved, ndarray_at(values.data_ptr(), shape, strides, dtype, values)

    def move(self, value: Any, call: str) -> Any:
        """Return what its own `to` gives. This waits for the copies."""
        target = devices.theirs(self._device, call)
        if target.type == "cpu":
            return moving.moved(value, self._device, call)
        self._stream = self._stream or sys.modules["torch"].cuda.default_stream(target)
        self._uses_stream = True
        with _on(self._stream):
            return moving.moved(value, self._device, call, self._on_gpu)

    def hand_over(self) -> dict[int, Any]:
        """Make them safe on this thread's stream. Return what replaces some, by identity."""
        if self._on_gpu or self._uses_stream:
            stream = sys.modules["torch"].cuda.current_stream(self._device.index)
            if self._uses_stream and stream != self._stream:
                stream.wait_stream(self._stream)
            for tensor in self._on_gpu:
                tensor.record_stream(stream)
        return {id(moved): moving.linked(source, moved) for moved, source in self._linked}


@contextmanager
def _on(stream: Any) -> Iterator[None]:
    cuda = sys.modules["torch"].cuda
    # `cuda.stream` costs more, and on leaving would open device 0.
    with cuda.device(stream.device_index):
        before = cuda.current_stream(stream.device_index)
        cuda.set_stream(stream)
        try:
            yield
        finally:
            cuda.set_stream(before)


def is_alone(tensor: Any) -> bool:
    """Whether it is a plain tensor, and no other tensor, library or process has its memory."""
    if not moving.is_plain(tensor):
        return False
    torch, storage = sys.modules["torch"], tensor.untyped_storage()
    return (
        tensor._use_count() == 1
        and torch._C._storage_Use_Count(storage._cdata) == 2  # Ours is one.
        and sys.getrefcount(storage) <= 3
        and storage.resizable()
        and not storage.is_shared()
    )
