"""Edges to and from other libraries' streams."""

from __future__ import annotations

from typing import Any

from .._engine import Engine, Step


class CapturingError(RuntimeError):
    """An event recorded in a capture never completes, and a wait for outside work ruins one."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is capturing a graph, so it cannot be ordered against tasks; "
            "do this before the capture begins, or after it ends"
        )


class External:
    """Any thread may use it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def device_of(self, handle: int) -> int | None:
        """Return a stream's device, or `None` for a default stream, which every device has."""
        backend = self._engine.backend
        with backend.bound(0):
            return backend.device_of_stream(handle)

    def record(self, handle: int, device: int, keep: object = None) -> Step:
        """Return a step that ends with the work now on a stream, if it is submitted at once."""
        stream = self.stream(handle, device)
        number = self._engine.use_external(device, stream)
        return Step(device=device, stream=number, keep=(stream, keep))

    def stream(self, handle: int, device: int) -> Any:
        """Return a stream that is fit to record and wait on."""
        backend = self._engine.backend
        with backend.bound(device):
            stream = backend.foreign_stream(device, handle)
            if backend.is_capturing(stream):
                raise CapturingError(f"stream {handle:#x}")
        return stream
