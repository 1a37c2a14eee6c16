"""Edges to and from other libraries' streams."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._engine import READS, Engine, Future, RegionSet, Row, Step

#: A device, and a stream's handle.
StreamKey = tuple[int, int]


@dataclass(eq=False)
class Consumer:
    """Another library's stream, on which it may use some memory at any time."""

    key: StreamKey
    #: What keeps the stream alive.
    keep: object
    may_write: bool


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
        self.engine = engine
        self.exported: RegionSet[Consumer] = RegionSet()
        self.closing = False

    def follow_consumers(self, row: Row) -> None:
        """Make a task follow what other libraries have queued so far on its memory."""
        streams = {
            one.key: one.keep
            for access in self.exported.met_by(row)
            for one in self.exported.overlapping(access)
            if access.excludes or (one.may_write and access.mode & READS)
        }
        for key, keep in streams.items():
            with suppress(CapturingError):  # What it is capturing does not run.
                row.after += (self.mark(key, keep),)

    def follow(self, library: Any, device: int) -> Future | None:
        """Return a future that ends with the work on a library's current stream, if it has any."""
        index = self.engine.backend.devices[device].index
        handle = library.current_handle(index)
        return (
            None if handle is None else self.mark((device, handle), library.current_stream(index))
        )

    def mark(self, key: StreamKey, keep: object) -> Future:
        """Return a future that ends with the work now on a stream."""
        return self.engine.submit("another library's work", [self.record(key[1], key[0], keep)])

    def device_of(self, handle: int) -> int | None:
        """Return a stream's device, or `None` for a default stream, which every device has."""
        backend = self.engine.backend
        with self.engine.bound(0):
            return backend.device_of_stream(handle)

    def record(self, handle: int, device: int, keep: object = None) -> Step:
        """Return a step that ends with the work now on a stream, if it is submitted at once."""
        stream = self.stream(handle, device)
        number = self.engine.streams.use_external(device, stream)
        return Step(device=device, stream=number, keep=(stream, keep))

    def stream(self, handle: int, device: int) -> Any:
        """Return a stream that is fit to record and wait on."""
        backend = self.engine.backend
        with self.engine.bound(device):
            stream = backend.foreign_stream(device, handle)
            if backend.is_capturing(stream):
                raise CapturingError(f"stream {handle:#x}")
        return stream
