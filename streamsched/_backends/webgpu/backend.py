"""Streams are only names here: each hands its commands to its device's one queue at a record."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Final

import numpy as np
from numpy.typing import NDArray

from ..._compile import Program
from ..._errors import CompileError, DeviceLostError, OutOfMemoryError
from ..base import Backend
from ..commands import HOST, Copy, Fill, Launch
from ..device import Device
from ..program import Library
from . import copies
from .batches import Event
from .kernel import WebgpuFunction
from .library import WebgpuLibrary
from .memory import ALIGNMENT, Memory, aligned
from .queue import Action, Job, Queue

if TYPE_CHECKING:
    from .driver import Gpu


class _Stream:
    """Calls that name one stream never overlap, so it needs no lock."""

    def __init__(self, queue: Queue, memory: Memory, is_urgent: bool) -> None:
        self.queue = queue
        self.memory = memory
        self.is_urgent = is_urgent
        #: Since the last record.
        self.actions: list[Action] = []
        #: What those follow, or `None` if they keep their turn.
        self.after: list[Event] | None = [] if is_urgent else None


class WebgpuBackend(Backend):
    """`_lock` guards the queues, which run while there is a stream."""

    # With more, unrelated tasks would wait on the host for one to fall idle, and miss their batch.
    default_streams = 1
    copies_pageable = True
    lends_streams = False
    reports = True

    def __init__(self, devices: Sequence[Device], gpus: Sequence[Gpu]) -> None:
        self.devices = devices
        self._memories = [Memory(gpus[at], device, at) for at, device in enumerate(devices)]
        self._progressed: Callable[[], None] = lambda: None
        self._lock = threading.Lock()
        self._queues: list[Queue] = []
        self._streams: set[_Stream] = set()
        self._host: dict[int, NDArray[np.uint8]] = {}

    # Streams and events

    def report_to(self, progressed: Callable[[], None]) -> None:
        self._progressed = progressed

    def create_stream(self, device: int) -> _Stream:
        return self._new_stream(device, is_urgent=False)

    def create_urgent_stream(self, device: int) -> _Stream:
        """Its work passes what has not yet been submitted."""
        return self._new_stream(device, is_urgent=True)

    def destroy_stream(self, stream: _Stream) -> None:
        with self._lock:
            self._streams.remove(stream)
            if not self._streams:
                _stop(self._queues)
                self._queues = []

    def record(self, stream: _Stream, timed: bool = False) -> Event:
        event = Event(stream.queue)
        stream.queue.put(Job(stream.actions, event, timed, stream.after))
        stream.actions, stream.after = [], [event] if stream.is_urgent else None
        return event

    def wait(self, stream: _Stream, event: Event) -> None:
        if event.queue is not stream.queue:
            stream.actions.append(event.queue.fence())
            stream.after = None  # Out of turn, two devices could wait for each other.
        elif stream.after is not None:
            stream.after.append(event)

    def query(self, event: Event) -> bool:
        complete = event.complete  # First, since a fault lets other devices' waits through.
        for queue in self._queues:
            if queue.fault is not None:
                raise queue.fault
        return complete

    def elapsed(self, start: Event, end: Event) -> float:
        return end.time - start.time

    # Commands

    def launch(self, stream: _Stream, command: Launch) -> None:
        assert isinstance(command.function, WebgpuFunction)
        stream.actions.append(command.function.action(command))

    def copy(self, stream: _Stream, command: Copy) -> None:
        locate = stream.memory.locate
        if command.src_device == HOST:
            action = partial(copies.upload, locate(command.dst), command)
        elif command.dst_device == HOST:
            action = partial(copies.download, locate(command.src), command)
        else:
            action = partial(copies.on_device, locate(command.dst), locate(command.src), command)
        stream.actions.append(action)

    def fill(self, stream: _Stream, command: Fill) -> None:
        stream.actions.append(partial(copies.fill, stream.memory.locate(command.address), command))

    # Memory

    def allocate(self, device: int, nbytes: int) -> int:
        return self._memories[device].allocate(nbytes)

    def free(self, device: int, address: int) -> None:
        self._memories[device].free(address)

    def allocate_host(self, nbytes: int) -> int:
        """Nothing can be pinned, and nothing needs to be."""
        try:
            block = np.empty(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError) as error:
            raise OutOfMemoryError(f"the host has no room for {nbytes} bytes") from error
        address = aligned(block.ctypes.data)
        self._host[address] = block
        return address

    def free_host(self, address: int) -> None:
        del self._host[address]

    def memory_info(self, device: int) -> tuple[int, int]:
        total = self.devices[device].total_memory
        return total - self._memories[device].used, total

    # Kernels

    def compile(self, device: int, program: Program) -> Library:
        return WebgpuLibrary(self._memories[device], program)

    def load(self, device: int, image: bytes) -> Library:
        raise CompileError(f"{self.devices[device]} loads no images; pass WGSL to compile")

    # The end

    def quiesce(self) -> None:
        _stop(self._queues)

    def close(self) -> None:
        self._progressed = lambda: None  # It held the engine, which holds this.
        for memory in self._memories:
            memory.cache.clear()

    def _new_stream(self, device: int, is_urgent: bool) -> _Stream:
        with self._lock:
            for memory in self._memories[len(self._queues) :]:
                self._queues.append(Queue(memory, self._progressed))
                _running.add(self._queues[-1])
            stream = _Stream(self._queues[device], self._memories[device], is_urgent)
            self._streams.add(stream)
        return stream


_running: Final[weakref.WeakSet[Queue]] = weakref.WeakSet()


def _stop(queues: Sequence[Queue], patience: float | None = None) -> None:
    for queue in queues:
        queue.stop()
    for queue in queues:
        queue.join(patience)


@atexit.register
def _at_exit() -> None:
    """A driver's threads can crash if the process tears its libraries down under them."""
    queues = list(_running)
    _stop(queues, patience=1)
    for queue in queues:  # So that a later exit handler does not wait for ever.
        queue.fault = DeviceLostError("the interpreter is exiting")
