"""A stream as another library would hold it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .backend import SimulatorPlatform
from .cost import seconds
from .machine import Event, Foreign, Stream


class SimulatedStream:
    """Stands in for a PyTorch or CuPy stream. Any thread may use it, under the machine's lock."""

    def __init__(self, platform: SimulatorPlatform, stream: Stream) -> None:
        #: How `streamsched.wait` knows that this is no real GPU's stream.
        self._platform = platform
        self._machine = platform.machine
        self._audit = platform.audit
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream.handle

    @property
    def handle(self) -> int:
        return self._stream.handle

    @property
    def idle(self) -> bool:
        """Whether everything on the stream has run, waits included."""
        with self._machine.lock:
            if self._stream.queue:
                return False
            self._audit.observe(self._audit.record(self._stream))
            return True

    def call(self, fn: Callable[..., object], *args: Any) -> None:
        """Enqueue `fn(*args)`. It must not wait for the device. An exception faults the device."""
        if not callable(fn):
            raise TypeError(f"call takes a function, not {type(fn).__name__}")
        self._put(Foreign(0.0, partial(fn, *args)))

    def delay(self, duration: float) -> None:
        """Enqueue work that takes this many seconds on the virtual clock."""
        self._put(Foreign(seconds(duration, "a delay"), None))

    def synchronize(self) -> None:
        """Run the device until the work now on this stream is complete."""
        with self._machine.lock:
            event = Event(self._audit.record(self._stream))
            self._put(event)
        while not event.visible:
            if not self._machine.step() and not event.visible:
                raise RuntimeError(
                    f"{self._stream.name} cannot finish, because the simulator is held or a "
                    "kernel is waiting for the host; release it first"
                )
        with self._machine.lock:
            self._audit.observe(event.clock)

    def _put(self, item: Foreign | Event) -> None:
        with self._machine.lock:
            self._machine.health.check()
            self._machine.put(self._stream, item)

    def __repr__(self) -> str:
        return f"<SimulatedStream {self._stream.name}>"
