"""Wakes an event loop from any thread."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import anyio
from anyio.lowlevel import RunVar, current_token


class Mailbox:
    """Runs callbacks on one loop, with one wake-up for however many are waiting.

    It needs no lock, and `post` never waits for the loop, as anyio's own bridge would.
    """

    __slots__ = ("_call_later", "_callbacks", "_schedule", "_scheduled")

    def __init__(self) -> None:
        native: Any = current_token().native_token
        self._schedule = getattr(native, "call_soon_threadsafe", None) or native.run_sync_soon
        self._call_later = getattr(native, "call_later", None)
        self._callbacks: deque[Callable[[], None]] = deque()
        self._scheduled = False

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        self.rouse()

    def rouse(self) -> None:
        """Start to wake the loop, for callbacks that are about to be posted."""
        if not self._scheduled:
            self._scheduled = True
            try:
                self._schedule(self._deliver)
            except RuntimeError:  # The loop is closed, and its waiters are gone.
                self._scheduled = False
                self._callbacks.clear()

    def post_later(self, delay: float, callback: Callable[[], None]) -> None:
        """On the loop's thread: run a callback after a delay, unless the loop ends first."""
        if self._call_later is not None:
            self._call_later(delay, callback)
            return

        async def later() -> None:
            await anyio.sleep(delay)
            callback()

        sys.modules["trio"].lowlevel.spawn_system_task(later)

    def _deliver(self) -> None:
        self._scheduled = False
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()


_current: RunVar[Mailbox] = RunVar("streamsched mailbox")


def current_mailbox() -> Mailbox:
    try:
        return _current.get()
    except LookupError:
        mailbox = Mailbox()
        _current.set(mailbox)
        return mailbox
