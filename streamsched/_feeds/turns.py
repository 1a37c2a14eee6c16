"""Lets threads and async tasks take turns inside one source, and wait for each other."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Final

import anyio

from .._runtime import is_blocking


class Turns:
    """It takes no lock, so finalizers may use it, and an interrupt leaves nobody locked out."""

    def __init__(self) -> None:
        self._wakers: dict[Callable[[], object], None] = {}
        self._inside: dict[None, object] = {}

    @property
    def is_taken(self) -> bool:
        return bool(self._inside)

    async def enter(self, me: object, gives_up: Callable[[], bool] = bool) -> None:
        """Call it inside a `try` that ends in `leave`."""
        await self.until(lambda: gives_up() or self._inside.setdefault(None, me) is me)

    def leave(self, me: object) -> None:
        if self._inside.get(None) is me:
            del self._inside[None]
        self.tell()

    def tell(self) -> None:
        """Have all who wait look again."""
        for wake in list(self._wakers):
            wake()

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            if is_blocking():
                news: SimpleQueue[None] = SimpleQueue()
                event, wake = None, partial(news.put, None)
            else:
                wake = _waker(event := anyio.Event())
            try:
                self._wakers[wake] = None
                if not holds():
                    news.get() if event is None else await event.wait()
            finally:
                self._wakers.pop(wake, None)


def _waker(event: anyio.Event) -> Any:
    loop: Any = anyio.lowlevel.current_token().native_token
    # Unlike anyio's own call, these do not wait for the loop.
    post = getattr(loop, "run_sync_soon", None) or loop.call_soon_threadsafe

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            post(event.set)

    return wake


_known: Final[weakref.WeakValueDictionary[int, Turns]] = weakref.WeakValueDictionary()
_finding: Final = threading.RLock()


def turns_in(source: object) -> Turns:
    with _finding:
        return _known.setdefault(id(source), Turns())
