"""Everything that an open scheduler owns, from opening to the last export's end."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Final

from .._backends.base import Backend
from .._backends.commands import HOST
from .._errors import DeviceLostError
from .._plan.dag import Lane
from .._plan.placement import Placement
from .._plan.tracker import Tracker
from .bridges import Bridges
from .copier import Copier
from .engine import Engine
from .foreign import Foreign
from .heap import Heap
from .node import Failure, Quota, StreamLane, host_node
from .progress import Progress, Stepper
from .workers import SerialWorker, start_thread_soon

_MAX_SPARE_LANES: Final = 2

_logger: Final = logging.getLogger("streamsched")


class Core:
    """An engine that moves by itself. Enough for waiting on other libraries' streams."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.engine = Engine(backend)
        self.progress = (Stepper if backend.stepped else Progress)(self.engine)
        self.foreign = Foreign(self.engine)
        _open.add(self)


class Runtime(Core):
    """Streams, pools and threads. Any thread may use it; building and closing it may block."""

    def __init__(self, backend: Backend, streams: int, limits: Sequence[int | None]) -> None:
        super().__init__(backend)
        engine = self.engine
        self.lanes: list[StreamLane] = []
        #: For clean-ups that may wait for the device.
        self.janitor = SerialWorker(
            "janitor", engine.adopt_thread, partial(engine.mishap, "a clean-up")
        )
        self.heaps = [Heap(engine, self.janitor, *pair) for pair in enumerate(limits)]
        self.pinned = Heap(engine, self.janitor, HOST, None)
        #: By address, for memory that is not ours.
        self.host_tracker = Tracker()
        self.foreign_tracker = Tracker()
        self.functions = Quota(64, traced=True)
        #: Jobs that mostly wait for other nodes, and so must not take those nodes' workers.
        self.overseers = Quota(64)
        self.chores = Quota(8)
        #: Finish when no node is left after `close`, and when everything has been given back.
        self.drained = host_node("close")
        self.released = host_node("close")
        self._owned: dict[weakref.ref[object], list[Callable[[], None]]] = {}
        self._closing = False
        self._reaping = threading.Lock()
        self._reaped = False
        try:
            placements = [self._open_lanes(device, streams) for device in range(len(limits))]
            engine.attach(placements)
            self.bridges = Bridges(engine, placements, self.drained)
            self.copier = Copier(engine, self.pinned, self.heaps)
        except BaseException:
            self._close()
            raise

    def own(self, owner: object) -> list[Callable[[], None]]:
        """Return a list of calls to be made, off the loop, once `owner` is gone or on closing."""
        releases: list[Callable[[], None]] = []
        reference = weakref.ref(owner, lambda gone: self.janitor.put(partial(self._disown, gone)))
        self._owned[reference] = releases
        return releases

    def collect(self) -> None:
        for heap in (*self.heaps, self.pinned):
            heap.collect()

    def close(self) -> None:
        """Start closing, on a thread that no cancellation can reach. Finalizers may call this."""
        if not self._closing and self in _open and not sys.is_finalizing():
            self._closing = True
            start_thread_soon("closer", self._close)

    def _open_lanes(self, device: int, streams: int) -> Placement:
        def lane(kind: str) -> Lane:
            stream = self.backend.create_stream(device)
            self.lanes.append(StreamLane(device, kind, stream, len(self.lanes)))
            return self.lanes[-1]

        # Streams beyond the hardware's queues would share one, and could stall each other.
        spare = min(self.backend.hardware_queues - streams - 2, _MAX_SPARE_LANES)
        with self.backend.bound(device):
            compute = [lane("compute") for _ in range(streams)]
            upload, download = lane("upload"), lane("download")
            return Placement(compute, upload, download, [lane("copy") for _ in range(spare)])

    def _disown(self, reference: weakref.ref[object]) -> None:
        # After a fault, owners go while their work may still run.
        if self.engine.death is None:
            for release in self._owned.pop(reference, []):
                release()

    def _close(self) -> None:
        engine = self.engine
        engine.adopt_thread()
        engine.drain()
        engine.signal(self.drained)
        self.progress.stop()
        if engine.death is None or isinstance(engine.death.error, DeviceLostError):
            self._give_back()
        else:
            engine.dismiss_enqueuers(wait=False)
        engine.signal(self.released)
        self.janitor.close()

    def _give_back(self) -> None:
        engine, backend = self.engine, self.backend
        engine.dismiss_enqueuers(wait=True)
        engine.workers.close()
        if engine.death is not None:
            with self._reporting():
                backend.quiesce()
        self.janitor.close()
        engine.bury()
        # A failure's traceback may hold an export, which would then hold us, and so for ever.
        self.host_tracker.spoils = self.foreign_tracker.spoils = None
        for releases in self._owned.copy().values():
            for release in releases:
                with self._reporting():
                    release()
        self._owned.clear()
        for lane in self.lanes:
            with self._reporting(), backend.bound_to_release(lane.device):
                backend.destroy_stream(lane.stream)
        for heap in (*self.heaps, self.pinned):
            heap.export_ended = self._reap_soon
        self._reap()

    def _reap_soon(self) -> None:
        if self in _open and not sys.is_finalizing():
            start_thread_soon("reaper", self._reap)

    def _reap(self) -> None:
        """Free what no export holds. With the last of it, let go of the devices."""
        heaps = (*self.heaps, self.pinned)
        with self._reaping:
            if self._reaped:
                return
            with self._reporting():
                self.backend.adopt_thread()
            for heap in heaps:
                with self._reporting():
                    heap.release_unexported()
            if not any(heap.pool.segments for heap in heaps):
                self._reaped = True
                _open.discard(self)
                with self._reporting():
                    self.backend.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Go on past an error. Closing raises it, unless it only repeats a fault."""
        try:
            yield
        except Exception as error:
            with self.engine.lock:
                if self.engine.death is not None:
                    return
                if self.released.finished:
                    _logger.error("freeing an export's memory failed", exc_info=error)
                else:
                    self.engine.ledger.add(Failure("closing", error))


#: Those that still hold something of a driver's. An abandoned one stays for good, with its memory.
_open: Final[set[Core]] = set()


def _keep_for_ever(core: Core) -> None:
    """Keep the interpreter from freeing arrays that a device may still be writing."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))


@atexit.register
def _at_exit() -> None:
    for core in list(_open):
        _keep_for_ever(core)
        # With the lock ours, no thread is inside the driver on the engine's behalf.
        if core.engine.lock.acquire(timeout=1):
            core.engine.abandon("the interpreter is exiting")
            core.engine.lock.release()
    _open.clear()


def _after_fork() -> None:
    for core in _open:
        _keep_for_ever(core)
        core.engine.disinherit()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
