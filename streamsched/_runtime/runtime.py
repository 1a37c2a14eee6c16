"""Everything that an open scheduler owns, from opening to the last export's end."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import logging
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Final

from .._backends import HOST, Backend
from .._engine import Engine, Future, SerialWorker, Tracker, start_thread, start_thread_soon
from .._errors import DeviceLostError
from .._memory import AddressBook, CachingAllocator, Copier
from .bridges import Bridges, OwnStream
from .diagnosis import StallWatch
from .external import External
from .stepper import Stepper

_MAX_SPARE_STREAMS: Final = 2
_SCRATCH: Final = 512 << 20

_logger: Final = logging.getLogger("streamsched")


class Core:
    """An engine that moves by itself. Enough for waiting on other libraries' streams."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.engine = Engine(backend)
        backend.report_to(self.engine.advance)
        self.external = External(self.engine)
        attend = Stepper(self.engine).attend if backend.stepped else self.engine.attend
        self._monitor = start_thread("progress", partial(self._watch_over, attend))
        _open.add(self)

    def _watch_over(self, attend: Callable[[], None]) -> None:
        self.engine.adopt_thread()
        attend()


class Runtime(Core):
    """Streams, pools and threads. Any thread may use it; building and closing it may block."""

    def __init__(
        self, backend: Backend, streams: int, limits: Sequence[int | None], stall_warning: float
    ) -> None:
        super().__init__(backend)
        engine = self.engine
        self._stalls = StallWatch(engine, stall_warning) if stall_warning < math.inf else None
        #: In the order of their numbers.
        self.streams: list[OwnStream] = []
        #: For each device, the number of the one with the driver's high priority.
        self.urgent: list[int] = []
        self.bridges = Bridges(engine, self.streams)
        #: For clean-ups that may wait for the device.
        self.janitor = SerialWorker(
            "janitor", engine.adopt_thread, partial(engine.mishap, "a clean-up")
        )
        self.allocators = [
            CachingAllocator(engine, self.janitor, *one) for one in enumerate(limits)
        ]
        self.pinned = CachingAllocator(engine, self.janitor, HOST, None)
        #: For the snapshots of `check=True`, which are no memory of the user's.
        self.scratch = [
            CachingAllocator(engine, self.janitor, at, _SCRATCH) for at in range(len(limits))
        ]
        self.pools = (*self.allocators, self.pinned, *self.scratch)
        #: By address, for the host's memory and other libraries'. They share one address space.
        self.address_tracker = Tracker()
        self.addresses = AddressBook()
        #: What has to be kept until closing.
        self.parked: list[object] = []
        self.functions = engine.add_limiter(64, traced=True)
        #: Jobs that mostly wait for other steps, and so must not take those steps' workers.
        self.overseers = engine.add_limiter(64)
        self.chores = engine.add_limiter(8)
        #: Finish when no step is left after `close`, and when everything has been given back.
        self.drained = Future("close")
        self.released = Future("close")
        self._owned: dict[weakref.ref[object], list[Callable[[], None]]] = {}
        self.closing = False
        self._reaping = threading.Lock()
        self._reaped = False
        try:
            self._open_streams(range(len(limits)), streams)
            self.copier = Copier(self.pinned, self.allocators)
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
        for pool in self.pools:
            pool.collect()

    def close(self) -> None:
        """Start closing, on a thread that no cancellation can reach. Finalizers may call this."""
        if not self.closing and self in _open and not sys.is_finalizing():
            self.closing = True
            start_thread_soon("closer", self._close)

    def _open_streams(self, devices: range, compute: int) -> None:
        # Streams beyond the hardware's queues would share one, and could stall each other. So the
        # urgent one serves as a spare, if there is room for any, until it is wanted.
        spare = min(self.backend.hardware_queues - compute - 2, _MAX_SPARE_STREAMS)
        for device in devices:
            for role in ["compute"] * compute + ["upload", "download"] + ["copy"] * (spare - 1):
                self._open_stream(device, role, self.backend.create_stream)
            if spare > 0:
                self._open_urgent(device, "copy")
        for device in devices if spare <= 0 else ():
            self._open_urgent(device, "priority")

    def _open_urgent(self, device: int, role: str) -> None:
        self.urgent.append(self._open_stream(device, role, self.backend.create_urgent_stream))

    def _open_stream(self, device: int, role: str, create: Callable[[int], object]) -> int:
        with self.backend.bound(device):
            self.streams.append(OwnStream(device, role, create(device)))
            return self.engine.add_stream(*self.streams[-1])

    def _disown(self, reference: weakref.ref[object]) -> None:
        # After a fault, owners go while their work may still run.
        if self.engine.fault is None:
            for release in self._owned.pop(reference, []):
                release()

    def _close(self) -> None:
        engine = self.engine
        engine.adopt_thread()
        engine.drain()
        if self._stalls is not None:
            self._stalls.close()
        engine.signal(self.drained)
        if engine.fault is None or isinstance(engine.fault.error, DeviceLostError):
            self._give_back()
        else:
            engine.stop(False)
        engine.signal(self.released)
        self.janitor.close()

    def _give_back(self) -> None:
        engine, backend = self.engine, self.backend
        self.bridges.close()
        engine.stop(True)
        self._monitor.join()
        if engine.fault is not None:
            with self._reporting():
                backend.quiesce()
        self.janitor.close()
        engine.bury()
        for releases in self._owned.copy().values():
            for release in releases:
                with self._reporting():
                    release()
        self._owned.clear()
        self.parked.clear()
        if hasattr(self, "copier"):  # Opening may have failed.
            self.copier.staging.close()
        for device, _, stream in self.streams:
            with self._reporting(), backend.bound_to_release(device):
                backend.destroy_stream(stream)
        for pool in self.pools:
            pool.export_ended = self._reap_soon
        self._reap()

    def _reap_soon(self) -> None:
        if self in _open and not sys.is_finalizing():
            start_thread_soon("reaper", self._reap)

    def _reap(self) -> None:
        """Free what no export holds. With the last of it, let go of the devices."""
        with self._reaping:
            if self._reaped:
                return
            with self._reporting():
                self.backend.adopt_thread()
            for pool in self.pools:
                with self._reporting():
                    pool.release_unexported()
            if not any(pool.reserved for pool in self.pools):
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
            if not self.released._finished:
                self.engine.mishap("closing", error)
            elif self.engine.fault is None:
                _logger.error("freeing an export's memory failed", exc_info=error)


#: Those that still hold something of a driver's. An abandoned one stays for good, with its memory.
_open: Final[set[Core]] = set()


def _keep_for_ever(core: Core) -> None:
    """Keep the interpreter from freeing arrays that a device may still be writing."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(core))


@atexit.register
def _at_exit() -> None:
    for core in list(_open):
        _keep_for_ever(core)
        # After this no thread is inside the driver on the engine's behalf, except to sleep.
        core.engine.abandon("the interpreter is exiting", patience=1)
    _open.clear()


def _after_fork() -> None:
    for core in _open:
        _keep_for_ever(core)
        core.engine.disinherit()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
