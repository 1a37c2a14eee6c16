"""Streams, and the pools of events that they record."""

from __future__ import annotations

from typing import Any

from .driver import Driver


class Event:
    __slots__ = ("handle", "pool")

    def __init__(self, handle: Any, pool: EventPool) -> None:
        self.handle = handle
        self.pool = pool


class EventPool:
    """One device's events of one kind. Creating an event can stall, so none is thrown away.

    Any thread may use it. It needs no lock, since a list's `append` and `pop` are atomic.
    """

    __slots__ = ("_driver", "_flags", "created", "idle")

    def __init__(self, driver: Driver, flags: int) -> None:
        self._driver = driver
        self._flags = flags
        self.idle: list[Event] = []
        self.created: list[Event] = []

    def create(self) -> Event:
        """Return a new event. The pool's device is bound."""
        event = Event(self._driver.call(self._driver.calls.event_create, self._flags), self)
        self.created.append(event)
        return event

    def prefill(self, count: int) -> None:
        for _ in range(count):
            self.idle.append(self.create())


class Stream:
    __slots__ = ("device", "handle", "lent", "timed", "untimed")

    def __init__(self, handle: Any, device: int, untimed: EventPool, timed: EventPool) -> None:
        self.handle = handle
        self.device = device
        self.untimed = untimed
        self.timed = timed
        self.lent = False
