"""Keeps tasks, and the reuse of memory, behind work that another library has queued on it."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .._engine import Access, Future
from .._errors import Error
from .external import Consumer, External, StreamKey


class Consumers:
    """The other libraries' streams that use one piece of memory. Any thread may use it."""

    def __init__(self, external: External) -> None:
        self.external = external
        #: Those whose work counts once the memory is dropped, each with what keeps it alive.
        self.streams: dict[StreamKey, object] = {}
        self._ends: dict[StreamKey, Future] = {}
        self._lasting: dict[tuple[StreamKey, object, bool], Consumer] = {}

    def add(self, consumer: Consumer, access: Access) -> None:
        """Make every later task on some bytes follow a stream."""
        if (
            self._lasting.setdefault((consumer.key, access.region, consumer.may_write), consumer)
            is consumer
        ):
            self.external.exported.add(consumer, access.without_owner())

    def follow(self, key: StreamKey, keep: object = None, access: Access | None = None) -> bool:
        """Note the work now on a stream, also for the later tasks on some bytes.

        If that cannot be done now, leave it to `settle`.
        """
        engine = self.external.engine
        # What is left after closing goes to the driver, which waits for the whole device.
        if self.external.closing or engine.fault is not None:
            return True
        try:
            self._ends[key] = end = self.external.mark(key, keep)
            if access is not None:
                engine.fence(access, [end])
        except Error:
            pass  # The device is lost, and runs nothing more.
        except RuntimeError:  # It is capturing, or this is a finalizer inside the engine.
            self.streams.setdefault(key, keep)
            return False
        return True

    def settle(self) -> list[Future] | None:
        """Once the memory is dropped: return the work to wait for, or `None` to be asked again."""
        while self._lasting:
            self.external.exported.discard(self._lasting.popitem()[1])
        if all(self.follow(key, self.streams.pop(key)) for key in list(self.streams)):
            return list(self._ends.values())
        return None


class Use:
    """One export. Its consumer may have work queued when it lets go.

    With an `access`, the tasks on those bytes follow the consumer's stream too.
    """

    def __init__(
        self,
        external: External,
        consumers: Callable[[], Consumers | None],
        consumer: Consumer,
        access: Access | None = None,
    ) -> None:
        self._external, self._consumers = external, consumers
        self._consumer, self._access = consumer, access
        if access is not None:
            external.exported.add(consumer, access)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():
            if (consumers := self._consumers()) is not None:
                consumers.follow(self._consumer.key, self._consumer.keep, self._access)
            self._external.exported.discard(self._consumer)
