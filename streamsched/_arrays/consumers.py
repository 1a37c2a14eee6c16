"""Keeps memory from being reused under work that another library has queued on it."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .._engine import Future
from .._errors import Error
from .._runtime import Runtime

#: A device, and a stream's handle.
StreamKey = tuple[int, int]


class Consumers:
    """The other libraries' streams that use one piece of memory. Any thread may use it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        #: Those whose work counts once the memory is dropped, each with what keeps it alive.
        self.streams: dict[StreamKey, object] = {}
        self._ends: dict[StreamKey, Future] = {}

    def follow(self, key: StreamKey, keep: object = None) -> bool:
        """Note the work now on a stream. If that cannot be done now, leave it to `settle`."""
        runtime = self._runtime
        # What is left after closing goes to the driver, which waits for the whole device.
        if runtime.closing or runtime.engine.fault is not None:
            return True
        try:
            step = runtime.external.record(key[1], key[0], keep)
            self._ends[key] = runtime.engine.submit("another library's work", [step])
        except Error:
            pass  # The device is lost, and runs nothing more.
        except RuntimeError:  # It is capturing, or this is a finalizer inside the engine.
            self.streams.setdefault(key, keep)
            return False
        return True

    def settle(self) -> list[Future] | None:
        """Once the memory is dropped: return the work to wait for, or `None` to be asked again."""
        if all(self.follow(key, self.streams.pop(key)) for key in list(self.streams)):
            return list(self._ends.values())
        return None


class Use:
    """One export. Its consumer may have work queued when it lets go."""

    def __init__(
        self, consumers: Callable[[], Consumers | None], key: StreamKey, keep: object = None
    ) -> None:
        self._consumers = consumers
        self._key = key
        self._keep = keep

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and (consumers := self._consumers()) is not None:
            consumers.follow(self._key, self._keep)
