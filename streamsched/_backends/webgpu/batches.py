"""Gathers commands into submits, each of which costs several launches, and follows those.

WebGPU tells only when a whole submit has ended. So behind the end of a task, a batch takes no more
than what is known to be brief, and nobody who awaits that task is kept waiting for later work.
"""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from ..program import Dim3
from .clock import MAX_TIMED, Clock
from .memory import Memory, Place, aligned
from .receipts import Receipts

if TYPE_CHECKING:
    from .driver import Encoder, Pipeline, Window
    from .queue import Queue

#: The most bytes that one batch stages, and reads back.
PIECE: Final = 4 << 20
#: The most bytes in the uniforms of one launch, each of them aligned.
MAX_UNIFORMS: Final = 64 << 10
#: The seconds of work that may follow the end of a task in its batch.
_BRIEF: Final = 1e-3
#: A guess at the seconds that a thread adds to a launch, if it has no loops.
_THREAD: Final = 1e-9
_THREAD_IN_SOFTWARE: Final = 1e-8
_MAX_COMMANDS: Final = 64

Landing = Callable[[NDArray[np.uint8]], None]


class Event:
    __slots__ = ("complete", "queue", "time")

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.complete = False
        #: Of a timed one, in seconds.
        self.time = 0.0


class Timing:
    """A bound on the seconds of a launch that always does the same. Its batches tighten it."""

    __slots__ = ("seconds",)

    def __init__(self) -> None:
        self.seconds = math.inf


class _Batch:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        #: From `Gpu.submit`, and the time of that.
        self.number, self.start = 0, 0.0
        self.events: list[Event] = []
        self.timed: list[Event] = []
        self.commands = 0
        #: Of what follows the first event.
        self.seconds = 0.0
        self.timings: list[Timing] = []
        self.uniforms, self.staged = bytearray(), bytearray()
        #: Where each uniform's bytes are. Launches that share them can share a bind group.
        self.offsets: dict[bytes, int] = {}
        self.readback: Any = None
        self.read = 0
        self.landings: list[tuple[int, Landing]] = []
        #: The bounds of the host memory that those write.
        self.targets: list[tuple[int, int]] = []


class Batcher:
    """Belongs to a queue's thread. One batch may run, and one be queued, while a third is built.

    A command calls `make_room` first, and whatever it then adds goes into one batch.
    """

    def __init__(self, memory: Memory, completed: Callable[[], None]) -> None:
        self.gpu = gpu = memory.gpu
        self._memory = memory
        self._completed = completed
        self._thread = _THREAD_IN_SOFTWARE if gpu.is_software else _THREAD
        self._open: _Batch | None = None
        self._submitted: deque[_Batch] = deque()
        # Writes are ordered with submits, so every batch can use the same two.
        self._uniforms = gpu.buffer(4 * MAX_UNIFORMS, "uniform")
        self._staging = gpu.buffer(PIECE)
        self._last_uniforms = bytearray()
        self._readbacks: list[Any] = []

    @property
    def is_idle(self) -> bool:
        return self._open is None and not self._submitted

    @property
    def encoder(self) -> Encoder:
        return self._batch.encoder

    @cached_property
    def packing(self) -> Place:
        """Room for a piece on its way to `read_back`."""
        return Place(self.gpu.buffer(PIECE), 0)

    def make_room(self, cost: int | Timing, staged: int = 0, read: int = 0) -> None:
        """Begin a command. One that has no loops gives its threads as its `cost`."""
        seconds = cost.seconds if isinstance(cost, Timing) else cost * self._thread
        batch = self._open
        if batch is not None and (
            (batch.events and batch.seconds + seconds > _BRIEF)
            or batch.commands >= _MAX_COMMANDS
            or len(batch.uniforms) > MAX_UNIFORMS
            or len(batch.staged) + staged > PIECE
            or batch.read + read > PIECE
        ):
            self.submit()
        batch = self._batch
        batch.commands += 1
        if batch.events:
            batch.seconds += seconds
        if isinstance(cost, Timing):
            batch.timings.append(cost)

    def dispatch(
        self, pipeline: Pipeline, arrays: tuple[Window, ...], uniforms: Sequence[bytes], grid: Dim3
    ) -> None:
        batch, offsets = self._batch, []
        for value in uniforms:
            offset = batch.offsets.get(value)
            if offset is None:
                offset = batch.offsets[value] = len(batch.uniforms)
                batch.uniforms += value.ljust(aligned(len(value)), b"\0")
            offsets.append(offset)
        key = pipeline, arrays, *offsets
        group = self._memory.cache.get(key)
        if group is None:
            sizes = [aligned(len(value), 16) for value in uniforms]
            windows = [(self._uniforms, *one) for one in zip(offsets, sizes, strict=True)]
            group = self._memory.remember(key, self.gpu.bind(pipeline, [*arrays, *windows]))
        batch.encoder.dispatch(pipeline, group, grid)

    def stage(self, data: bytes) -> Place:
        """Return where some bytes will be while this batch runs."""
        staged = self._batch.staged
        place = Place(self._staging, len(staged))
        staged += data.ljust(aligned(len(data), 4), b"\0")
        return place

    def write(self, place: Place, data: memoryview) -> None:
        """A whole command. It takes effect ahead of its batch, so it has to be the first."""
        self.submit()
        self.make_room(0)
        self.gpu.write(*place, data)

    def read_back(self, place: Place, nbytes: int, land: Landing, target: tuple[int, int]) -> None:
        """Have `land` called with some words, which it writes to the host within `target`."""
        batch = self._batch
        if batch.readback is None:
            spare = self._readbacks
            # A piece may start inside a word, and a receipt may follow it.
            batch.readback = spare.pop() if spare else self.gpu.buffer(PIECE + 8, "readback")
        batch.encoder.copy(batch.readback, batch.read, *place, nbytes)
        batch.landings.append((batch.read, land))
        batch.targets.append(target)
        batch.read += nbytes

    def settle(self, start: int, stop: int) -> None:
        """Wait until no download has yet to write this host memory."""
        batches = [*self._submitted, *filter(None, [self._open])]
        if any(low < stop and start < high for one in batches for low, high in one.targets):
            self.drain()

    def mark(self, event: Event, timed: bool) -> None:
        """Complete an event after all that has been added."""
        if timed and self._clock:
            if len(self._batch.timed) == MAX_TIMED:
                self.submit()
            self._clock.take(self.encoder, len(self._batch.timed))
            self._batch.timed.append(event)
        elif timed:
            self.drain()
            event.time = time.perf_counter()
        if batch := self._open or (self._submitted and self._submitted[-1]):
            batch.events.append(event)
        else:
            event.complete = True
            self._completed()

    def submit(self) -> None:
        batch, gpu = self._open, self.gpu
        if batch is None:
            return
        if self._submitted and self._submitted[-1].timed:
            self._retire()  # Reading its times takes a submit, which must not queue behind this.
        if self._receipts:
            place, check = self._receipts.close(batch.encoder)
            self.read_back(place, 4, check, (0, 0))
            batch.landings.insert(0, batch.landings.pop())  # No download lands unless it passes.
        if batch.uniforms and batch.uniforms != self._last_uniforms:
            gpu.write(self._uniforms, 0, batch.uniforms)
            self._last_uniforms = batch.uniforms
        if batch.staged:
            gpu.write(self._staging, 0, batch.staged)
        batch.start = time.perf_counter()
        batch.number = gpu.submit(batch.encoder)
        self._open = None
        self._submitted.append(batch)
        if len(self._submitted) > 1:
            self._retire()

    def advance(self) -> None:
        """With nothing to add: submit what is open, or else wait for what is submitted."""
        if self._open is None:
            self._retire()
        else:
            self.submit()

    def drain(self) -> None:
        while not self.is_idle:
            self.advance()

    @property
    def _batch(self) -> _Batch:
        if self._open is None:
            self._open = _Batch(self.gpu.encoder())
            self._open.encoder.receipts = self._receipts
        return self._open

    @cached_property
    def _receipts(self) -> Receipts | None:
        return Receipts(self.gpu) if self.gpu.drops_work else None

    @cached_property
    def _clock(self) -> Clock | None:
        return clock if self.gpu.has_timestamps and (clock := Clock(self.gpu)).runs() else None

    def _retire(self) -> None:
        batch = self._submitted.popleft()
        if batch.landings:
            with self.gpu.mapped(batch.number, batch.readback, batch.read) as data:
                _tighten(batch)
                for offset, land in batch.landings:
                    land(data[offset:])
            self._readbacks.append(batch.readback)
        else:
            self.gpu.wait(batch.number)
            _tighten(batch)
        if batch.timed and self._clock:
            for event, seconds in zip(batch.timed, self._clock.read(len(batch.timed)), strict=True):
                event.time = seconds
        for event in batch.events:
            event.complete = True
        if batch.events:
            self._completed()


def _tighten(batch: _Batch) -> None:
    """Bound the launches of a batch that has just ended."""
    if batch.timings:
        seconds = time.perf_counter() - batch.start
        for timing, count in Counter(batch.timings).items():
            timing.seconds = min(timing.seconds, seconds / count)
