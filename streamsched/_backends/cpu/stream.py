"""Streams as threads, events as locks."""

from __future__ import annotations

import ctypes
import threading
import time
from queue import SimpleQueue
from typing import cast

from ..._errors import DeviceError, DeviceLostError
from ..commands import Command, Copy, Launch
from . import abi
from .library import HostFunction
from .memory import run_copy, run_fill


class Health:
    """Whether one back end has faulted. Shared by its threads; `_lock` guards the first fault."""

    def __init__(self) -> None:
        self.fault: str | None = None
        #: Running kernels watch this.
        self.stop = ctypes.c_int(0)
        self._lock = threading.Lock()

    def fail(self, cause: str) -> None:
        with self._lock:
            if self.fault is None:
                self.fault = cause
        self.stop.value = 1

    def check(self) -> None:
        if self.fault is not None:
            raise DeviceLostError(self.fault)


class Event:
    """Written once by its stream's thread, which then opens `_gate` for good."""

    __slots__ = ("_gate", "time")

    def __init__(self) -> None:
        #: When it completed. After a fault it never does, though it stops blocking.
        self.time: float | None = None
        self._gate = threading.Lock()
        self._gate.acquire()

    def reach(self, *, complete: bool) -> None:
        if complete:
            self.time = time.perf_counter()
        self._gate.release()

    def block(self) -> None:
        if self.time is None:
            with self._gate:
                pass


class Wait:
    __slots__ = ("event",)

    def __init__(self, event: Event) -> None:
        self.event = event


class Stream:
    """A queue, and the daemon thread that drains it. Calls to one stream never overlap."""

    def __init__(self, health: Health, name: str) -> None:
        self._health = health
        self._name = name
        self._queue: SimpleQueue[Command | Event | Wait | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._control = abi.Control(stop=ctypes.pointer(health.stop))

    def put(self, item: Command | Event | Wait) -> None:
        self._health.check()
        if self._thread is None:
            thread = threading.Thread(target=self._drain, name=self._name, daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                raise DeviceError(f"cannot start a thread for {self._name}: {error}") from error
            self._thread = thread
        self._queue.put(item)

    def finish(self) -> None:
        """Wait for what is queued, and end the thread."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._queue.put(None)
            thread.join()

    def _drain(self) -> None:
        health = self._health
        while (item := self._queue.get()) is not None:
            # After a fault the queue is still drained, so that whoever waits on an event wakes.
            if isinstance(item, Event):
                item.reach(complete=health.fault is None)
            elif health.fault is None:
                try:
                    self._run(item)
                except Exception as error:
                    health.fail(str(error) or repr(error))

    def _run(self, item: Command | Wait) -> None:
        if isinstance(item, Launch):
            cast(HostFunction, item.function).run(item, self._control)
        elif isinstance(item, Wait):
            item.event.block()
        elif isinstance(item, Copy):
            run_copy(item)
        else:
            run_fill(item)
