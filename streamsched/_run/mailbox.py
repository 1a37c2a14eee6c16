"""Wakes an event loop from any thread."""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.lowlevel import current_token


class Mailbox:
    """Runs callbacks on one loop, with one wake-up for however many are waiting.

    It needs no lock, and `post` never waits for the loop, as anyio's own bridge would.
    """

    def __init__(self, loop: Any) -> None:
        self._is_trio = hasattr(loop, "run_sync_soon")
        self._loop = weakref.ref(loop)
        self._callbacks: deque[Callable[[], None]] = deque()
        self._roused = False
        self._pipe: tuple[int, int] | None = None
        if not self._is_trio and os.name == "posix":
            # A pipe of our own wakes the loop sooner than `call_soon_threadsafe` does.
            self._pipe = os.pipe()
            for end in self._pipe:
                os.set_blocking(end, False)
                weakref.finalize(self, os.close, end).atexit = False
            loop.add_reader(self._pipe[0], self._deliver)

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        self.rouse()

    def rouse(self) -> None:
        """Start to wake the loop, for callbacks that are about to be posted."""
        if self._roused:
            return
        self._roused = True
        if self._pipe is not None:
            os.write(self._pipe[1], b"!")
        elif (loop := self._loop()) is not None:
            with suppress(RuntimeError):  # The loop is closed, and its waiters are gone.
                (loop.run_sync_soon if self._is_trio else loop.call_soon_threadsafe)(self._deliver)

    def post_later(self, delay: float, callback: Callable[[], None]) -> None:
        """On the loop's thread: run a callback after a delay, unless the loop ends first."""

        async def later() -> None:
            await anyio.sleep(delay)
            callback()

        if self._is_trio:
            sys.modules["trio"].lowlevel.spawn_system_task(later)
        elif (loop := self._loop()) is not None:
            loop.call_later(delay, callback)

    def _deliver(self) -> None:
        if self._pipe is not None:
            with suppress(BlockingIOError):
                os.read(self._pipe[0], 64)
        self._roused = False
        for _ in range(len(self._callbacks)):
            self._callbacks.popleft()()


_mailboxes: weakref.WeakKeyDictionary[Any, Mailbox] = weakref.WeakKeyDictionary()


def current_mailbox() -> Mailbox:
    loop = current_token().native_token
    mailbox = _mailboxes.get(loop)
    if mailbox is None:
        mailbox = _mailboxes[loop] = Mailbox(loop)
    return mailbox
