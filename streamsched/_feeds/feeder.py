"""Pulls batches ahead of whoever takes them."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import anyio

from .._runtime import call_unblocked
from .sources import cut_loose, not_the_end, refills
from .turns import turns_in

END: Final[Any] = object()


@dataclass(eq=False, slots=True)
class Pulled:
    """What one pull gave: a batch, `END` or an error."""

    batch: Any = END
    error: BaseException | None = None
    #: Whether the source is not to be asked again until this has been taken.
    is_last: bool = True
    #: What the source's `state_dict` then gave or raised.
    state: Any = None
    #: Its uploads, for whoever has started them.
    upload: Any = None


class Feeder:
    """Any thread or async task may pull, and one at a time is inside the source.

    It does not hold the source, so that what it has read ahead can be kept for as long as that is.
    """

    def __init__(self, batches: Any) -> None:
        self.turns, self.refills = turns_in(batches), refills(batches)
        self.ready: deque[Pulled] = deque()
        #: How many are to be ready.
        self.wanted = 0
        #: Hears of each new batch, on the thread that pulled it.
        self.on_pull: Callable[[Pulled], object] | None = None
        #: It must return before the next pull, which may change the last batch.
        self.until_read: Callable[[], Awaitable[object]] | None = None

    def is_hungry(self) -> bool:
        ready = self.ready.copy()
        return len(ready) < self.wanted and not (ready and ready[-1].is_last)

    async def serve(self, source: Puller, is_over: Callable[[], bool]) -> None:
        """Pull whenever that is wanted, from a thread's `run_blocking` or an async task."""
        while not is_over():
            await self.pull(source, is_over)
            await self.turns.until(lambda: is_over() or self.is_hungry())

    async def pull(self, source: Puller, is_over: Callable[[], bool] = bool) -> None:
        """Pull once, unless nothing is wanted by the time that it could."""
        me = object()
        try:
            await self.turns.enter(me, is_over)
            if is_over():
                return
            self._announce()
            if self.until_read is not None and self.is_hungry():
                await self.until_read()
            if self.is_hungry() and not is_over():
                self.until_read = None
                self.ready.append(await source.next())
                self._announce()
        finally:
            self.turns.leave(me)

    def _announce(self) -> None:
        """Only the newest can be without an upload, if a pull outlasted its taker."""
        ready, on_pull = self.ready.copy(), self.on_pull
        if on_pull is not None and ready and not (ready[-1].is_last or ready[-1].upload):
            on_pull(ready[-1])


@dataclass(eq=False)
class Puller:
    """One pass over a source."""

    batches: Any
    is_async: bool
    #: Made at the first pull, if it is `None`.
    iterator: Any = None
    #: What is to be raised at once, and not in its place.
    urgent: tuple[type[BaseException], ...] = ()
    notes_state: bool = False
    #: Whether an error may be kept for as long as the source is, so that it must not hold that.
    outlasts_caller: bool = False

    def start(self) -> None:
        if self.iterator is None:
            self.iterator = aiter(self.batches) if self.is_async else iter(self.batches)

    def drop(self) -> None:
        """A loader's workers end when its iterator goes."""
        self.iterator = self.batches = None

    async def next(self) -> Pulled:
        pulled = Pulled()
        urgent = (anyio.get_cancelled_exc_class(),) if self.is_async else self.urgent
        try:
            call_unblocked(self.start)
            if self.is_async:
                pulled.batch = await anext(self.iterator, END)
            else:
                pulled.batch = call_unblocked(partial(next, self.iterator, END))
            pulled.is_last = pulled.batch is END
        except urgent:
            raise
        except BaseException as error:
            pulled.error = not_the_end(error, "the source")
        if pulled.error is not None and self.outlasts_caller:
            cut_loose(pulled.error)
        pulled.state = self.state()
        try:
            return pulled
        finally:
            del pulled  # Its error's traceback holds this frame.

    def state(self) -> Any:
        try:
            return copy.deepcopy(self.batches.state_dict()) if self.notes_state else None
        except Exception as error:  # The loop may never ask for it.
            return error.with_traceback(None)
