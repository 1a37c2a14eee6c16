"""Our own streams as meeting points, for the protocols that name just one stream."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from .._engine import Access, Engine, Future, Step, start_thread
from .._errors import ClosedError
from .external import CapturingError

T = TypeVar("T")

_CAPTURE_POLL: Final = 0.002


class OwnStream(NamedTuple):
    device: int
    role: str
    #: The back end's.
    stream: Any


class Bridges:
    """Borrows the scheduler's streams, since one more would share a hardware queue.

    Any thread may use it.
    """

    def __init__(self, engine: Engine, streams: Sequence[OwnStream]) -> None:
        self._engine = engine
        self._streams = streams
        self._sitters: list[threading.Thread] = []
        self._closed = False

    def after(self, device: int, access: Access) -> int:
        """Return the number of a stream whose later work follows the access's issued blockers."""
        number = self._engine.streams.borrow(device)
        try:
            self._engine.streams.handoff(access, device, self._streams[number].stream)
        finally:
            self._give_back("export", number)
        return number

    def follow(self, device: int, produce: Callable[[int | None], T]) -> tuple[T, Future]:
        """Call a producer that makes a stream wait. Return its result, and that wait's future."""
        backend = self._engine.backend
        number = self._engine.streams.borrow(device)
        stream, captured = self._streams[number].stream, False
        try:
            with self._engine.bound(device):
                try:
                    result = produce(backend.stream_handle(stream))
                finally:
                    captured = backend.is_capturing(stream)
            if captured:
                raise CapturingError("the producer's stream")
        except BaseException:
            if captured:
                self._sitters.append(start_thread("bridge", partial(self._sit_out_capture, number)))
            else:
                self._engine.streams.give_back(number)
            raise
        return result, self._give_back("wrap", number)

    def close(self) -> None:
        self._closed = True
        for thread in self._sitters:
            thread.join()

    def _give_back(self, name: str, number: int) -> Future:
        """Record on a borrowed stream before any other step can take it."""
        step = Step(device=self._streams[number].device, stream=number, gives_back=True)
        return self._engine.submit(name, [step])

    def _sit_out_capture(self, number: int) -> None:
        """A wait for a captured event has drawn the stream into that capture, until it ends."""
        engine, (device, _, stream) = self._engine, self._streams[number]
        engine.threads.adopt()
        try:
            with engine.bound(device):
                while not self._closed and engine.backend.is_capturing(stream):
                    time.sleep(_CAPTURE_POLL)
        except ClosedError:
            pass
        except Exception as error:
            engine.fail(error)
        engine.streams.give_back(number)
