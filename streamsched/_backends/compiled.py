"""Back ends whose calls for each task are written in C++."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .base import Backend
from .commands import Command


class CompiledBackend(Backend):
    """The engine calls `native` itself. These methods give everyone else the same code."""

    def bind(self, device: int) -> int:
        return self.native.bind(device)

    def unbind(self, previous: int) -> None:
        self.native.unbind(previous)

    @contextmanager
    def bound(self, device: int) -> Iterator[None]:
        previous = self.native.bind(device)
        try:
            yield
        finally:
            self.native.unbind(previous)  # An interrupt could strike on the way into `unbind`.

    def adopt_thread(self) -> None:
        self.native.adopt_thread()

    def record(self, stream: Any, timed: bool = False) -> int:
        return self.native.record(stream, timed)

    def wait(self, stream: Any, event: int) -> None:
        self.native.wait(stream, event)

    def query(self, event: int) -> bool:
        return self.native.query(event)

    def block_on(self, event: int) -> None:
        self.native.block_on(event)

    def recycle(self, event: int) -> None:
        self.native.recycle(event)

    def elapsed(self, start: int, end: int) -> float:
        return self.native.elapsed(start, end)

    def enqueue(self, stream: Any, command: Command) -> None:
        self.native.enqueue(stream, command)

    launch = copy = fill = enqueue
