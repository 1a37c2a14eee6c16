"""One pass of a prefetcher over its source."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Final, Generic, Self, TypeVar

from .._backends import Device
from .._engine import start_thread
from .._runtime import (
    Runtime,
    call_unblocked,
    context_for_thread,
    is_blocking,
    off_loop,
    run_blocking,
    running_loop,
)
from .._torch import loaders, prefetching
from .feeder import END, Feeder, Pulled, Puller
from .sources import is_alone, is_listed
from .turns import Turns, turns_in
from .uploader import Upload

T = TypeVar("T")

#: Seconds that the end of a pass waits for a thread that is inside the source, and for its uploads.
_PULL_PATIENCE: Final = 0.25
_UPLOAD_PATIENCE: Final = 2.0

#: What was read ahead of each iterator, and the run that last used it.
_feeders: Final[weakref.WeakKeyDictionary[Any, _Shared]] = weakref.WeakKeyDictionary()
#: A loop holds its tasks weakly.
_tasks: Final[set[asyncio.Task[None]]] = set()


class _Shared(Feeder):
    run: weakref.ref[_Run] | None = None

    def stop(self) -> None:
        if self.run is not None and (run := self.run()) is not None:
            run.stop()


class Settings:
    """What a prefetcher's passes share."""

    def __init__(
        self,
        batches: Any,
        open: Callable[[], Runtime],
        device: Device,
        depth: int,
        background: bool | None,
    ) -> None:
        self.batches, self.open, self.device = batches, open, device
        self.depth, self.background = depth, background
        self.is_async = isinstance(batches, AsyncIterable) and not isinstance(batches, Iterable)
        self.is_iterator = isinstance(batches, AsyncIterator if self.is_async else Iterator)
        #: The source's `state_dict` as of the last batch handed out, while it has read further.
        self.state: Any = None
        self._feeder: _Shared | None = None

    def feeder_of(self, iterator: Any) -> _Shared:
        """An iterator keeps what was read ahead of it. Any other source has started again."""
        known = self._feeder
        with suppress(TypeError):  # It cannot be held weakly.
            known = _feeders.get(iterator, known)
        if known is not None and not self.is_iterator:
            known.stop()
        feeder = known if known is not None and self.is_iterator else _Shared(self.batches)
        self._feeder = feeder if self.is_iterator else None
        with suppress(TypeError):
            _feeders[iterator] = feeder
        return feeder

    def forget(self) -> None:
        """Drop what was read ahead, and return once no thread is inside the source."""
        self.state, me = None, object()
        feeder = self.feeder_of(self.batches) if self.is_iterator else None
        turns = turns_in(self.batches)
        if feeder is not None:
            feeder.stop()
        try:
            if not self.is_async:
                run_blocking(turns.enter(me))
            if feeder is not None:
                feeder.ready.clear()
        finally:
            turns.leave(me)


class Pass(Generic[T]):
    """Any thread or async task may take batches. Dropping it ends its threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        notes_state = callable(getattr(settings.batches, "state_dict", None))
        self._source = Puller(
            settings.batches, settings.is_async, notes_state=notes_state, outlasts_caller=True
        )
        self._feeder: _Shared | None = None
        self._run: _Run | None = None
        self._takers = Turns()
        self.is_over = False

    def __len__(self) -> int:
        return len(self._settings.batches)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        batch: T = run_blocking(self._take())
        if batch is END:
            raise StopIteration
        return batch

    async def __anext__(self) -> T:
        batch: T = await self._take()
        if batch is END:
            raise StopAsyncIteration
        return batch

    async def start(self) -> _Shared:
        """Call `iter` on the source, once no thread of an earlier pass is inside it."""
        settings, me = self._settings, object()
        if settings.is_async and is_blocking():
            raise TypeError("the batches are an async iterable; use async for")
        if self._feeder is None and settings.is_iterator:
            self._source.iterator = settings.batches
            self._feeder = settings.feeder_of(settings.batches)
        elif self._feeder is None:
            turns = turns_in(settings.batches)
            try:
                await turns.enter(me)
                call_unblocked(self._source.start)
                self._feeder, settings.state = settings.feeder_of(self._source.iterator), None
            finally:
                turns.leave(me)
        return self._feeder

    def stop(self) -> None:
        if self._run is not None:
            self._run.stop()

    async def _take(self) -> Any:
        me = object()
        try:
            await self._takers.enter(me)
            return END if self.is_over else await self._next()
        except BaseException as error:
            # Its traceback keeps this pass. A timeout is likely to be followed by another try.
            if is_blocking() or isinstance(error, Exception):
                self.stop()
            raise
        finally:
            self._takers.leave(me)

    async def _next(self) -> Any:
        settings, feeder = self._settings, self._feeder or await self.start()
        while (run := self._run) is None or run.is_over or not await run.fill(self._source):
            await self._resume(feeder)
        pulled = feeder.ready[0]
        try:
            if pulled.upload is not None:
                await pulled.upload.until_done()
            feeder.wanted = 0
            feeder.ready.popleft()
            feeder.wanted = 0 if pulled.is_last else run.depth
            if feeder.is_hungry():
                feeder.turns.tell()
            settings.state = pulled.state
            if pulled.error is not None:
                raise pulled.error
            if pulled.batch is END:
                self.is_over, settings.state = True, None
                run.stop()
                self._source.iterator = self._feeder = self._run = None
                return END
            return pulled.upload.hand_over(pulled.batch)
        finally:
            del pulled

    async def _resume(self, feeder: _Shared) -> None:
        settings = self._settings
        for pulled in feeder.ready.copy():
            if pulled.upload is not None and pulled.upload.device != settings.device:
                raise ValueError(
                    f"batches of this iterator were read ahead for {pulled.upload.device}; "
                    "take those from a prefetcher for that device first"
                )
        if settings.state is None and not feeder.ready:
            settings.state = self._source.state()
        runtime = await off_loop(settings.open)
        feeder.stop()
        self._run = run = _Run(runtime, feeder, settings)
        run.finalizer = weakref.finalize(self, run.stop)
        run.start(self._source)


class _Run:
    """The scheduler and the thread of a pass, until it ends, fails or is dropped."""

    def __init__(self, runtime: Runtime, feeder: _Shared, settings: Settings) -> None:
        self._runtime, self._feeder, self._pid = runtime, feeder, os.getpid()
        self._limiter = runtime.engine.threads.add_limiter(1)
        self._stream = prefetching.current_stream(settings.device)
        self._thread: threading.Thread | None = None
        self._uploading: list[None] = []
        batches, background = settings.batches, settings.background
        if background is None:
            background = not is_blocking() or is_listed(batches) or loaders.has_workers(batches)
        # Whoever iterates such a loader next, with or without us, would share its iterator.
        self._patience = None if loaders.keeps_workers(batches) else _PULL_PATIENCE
        self.is_on_consumer = not (background or settings.is_async)
        self.is_over = False
        self.finalizer: Any = None
        feeder.run, feeder.on_pull = weakref.ref(self), self._upload
        self.depth = feeder.wanted = settings.depth

    def start(self, source: Puller) -> None:
        source.urgent = (KeyboardInterrupt,) if self.is_on_consumer else ()
        serve = partial(self._feeder.serve, source, lambda: self.is_over)
        if source.is_async:
            _spawn(serve)
        elif not self.is_on_consumer:
            context = context_for_thread()
            self._thread = start_thread("prefetch", lambda: context.run(run_blocking, serve()))

    async def fill(self, source: Puller) -> bool:
        """Wait until something can be taken. False if another run has taken over."""
        feeder = self._feeder
        feeder.wanted = self.depth + 1  # One of them is about to be taken.
        feeder.turns.tell()
        while self.is_on_consumer and not self.is_over:
            await feeder.pull(source)
            if not feeder.is_hungry():
                break
        await feeder.turns.until(self._has_news)
        return not self.is_over

    def _has_news(self) -> bool:
        ready = self._feeder.ready
        return self.is_over or bool(ready and (ready[0].upload or ready[0].is_last))

    def stop(self) -> None:
        """Finalizers may call this."""
        if self.is_over or self._pid != os.getpid():
            return
        self.is_over, self._feeder.on_pull = True, None
        self.finalizer.detach()
        self._feeder.turns.tell()
        self._end_if_idle()
        thread, is_exiting = self._thread, not threading.main_thread().is_alive()
        if not running_loop() and thread is not threading.current_thread():
            if thread is not None:
                thread.join(_PULL_PATIENCE if is_exiting else self._patience)
            if not is_exiting:
                self._runtime.ending.join(_UPLOAD_PATIENCE)

    def _upload(self, pulled: Pulled) -> None:
        feeder = self._feeder
        try:
            self._uploading.append(None)
            if self.is_over:
                return
            is_lent = feeder.refills and not is_alone(pulled)
            upload = Upload(self._runtime, is_lent, self._stream)
            if is_lent and threading.current_thread() is self._thread:
                upload.start(pulled)  # This thread would have to wait for that.
            else:
                upload.start_soon(pulled, self._limiter)
            pulled.upload, feeder.until_read = upload, upload.until_read if is_lent else None
        finally:
            self._uploading.pop()
            self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self.is_over and not self._uploading:
            self._runtime.end("dropped")


def _spawn(serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """A cancellation would end the user's generator, so the task belongs to no scope of theirs."""
    try:
        sys.modules["trio"].lowlevel.spawn_system_task(serve, context=context_for_thread())
    except (KeyError, RuntimeError):
        _tasks.add(task := asyncio.create_task(serve()))
        task.add_done_callback(_tasks.discard)
