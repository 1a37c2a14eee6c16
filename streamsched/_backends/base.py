"""The interface between the scheduler and a kind of device.

Memory is named by integer address. A driver that has only handles, as OpenCL does, hands out
made-up addresses and maps them back to a handle and an offset. Streams, events and graphs are
opaque. A `device` argument is a position in `Backend.devices`.

Errors: `DeviceLostError` for a fault that ends the device, `OutOfMemoryError` for a refused
allocation, `CompileError` for bad source or images, and `DeviceError` for the rest. A call that
raises leaves no handle behind.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

from .._compile import Program
from .._errors import DeviceError
from .commands import Command, Copy, Fill, GraphNode, Launch
from .device import Clocks, Device
from .native import CallbackDriver, Driver
from .program import Inspection, Library, Span

#: The default, legacy and per-thread streams, which belong to whichever device is bound.
DEFAULT_STREAMS = (0, 1, 2)


class Platform(ABC):
    """Finds the devices of one kind and opens them. Creating one loads no driver."""

    @abstractmethod
    def devices(self) -> list[Device]:
        """List at least one device, or raise `DeviceUnavailableError`, naming the fix."""

    @abstractmethod
    def open(self, devices: Sequence[Device]) -> Backend:
        """Open these devices, and touch no other. May be slow."""

    def device(self, index: int) -> Device | None:
        """Return one device, or `None` if there is no such index."""
        return next((device for device in self.devices() if device.index == index), None)

    def driver_installed(self) -> bool:
        """Whether the machine has this kind's GPU driver, even if it cannot be used."""
        return False

    def is_software(self, device: Device) -> bool:
        """Whether a GPU's driver only runs on the host, so that its figures are no GPU's."""
        return False

    def device_of_stream(self, handle: int) -> Device:
        """Return the device of another library's stream."""
        return self.devices()[0]

    def clocks(self, device: Device) -> Clocks | None:
        return None


class Backend(ABC):
    """Open devices of one kind.

    Any thread may call any method, several at once, but calls that name one stream never overlap.
    The caller has bound the device concerned (see `bind`), except for `close` and `step`. No
    method waits for the device unless it says so, provided that fewer than 1,000 commands are
    queued on its stream.
    """

    devices: Sequence[Device]

    #: Compute streams per device unless the user says otherwise.
    default_streams: int = 4
    #: Streams that a device can keep apart; beyond this they may block each other.
    hardware_queues: int = 8
    #: Whether a `Copy` may name any host memory, not only what is pinned.
    copies_pageable: bool = False
    #: Whether it calls what `report_to` gives it for every event, so that nobody need poll.
    reports: bool = False
    #: Whether `block_on` works. The engine uses it only through a native driver.
    can_block: bool = False
    #: Whether `create_graph` works, for commands that stay on one device and the host.
    has_graphs: bool = False
    #: Whether a launch in such a graph may take new arguments between replays.
    updates_graphs: bool = True
    #: Whether `Launch.touches` is wanted.
    audits: bool = False
    #: Set on opening, under `check=True`.
    is_checked: bool = False
    #: Whether work advances only inside `step`.
    stepped: bool = False
    #: Whether `run_on_stream` works: a function can enqueue work, or do it on the host.
    lends_streams: bool = True
    #: DLPack's `DLDeviceType` for device memory: 1 for the CPU, 2 for CUDA, 10 for ROCm.
    dlpack_type: int | None = None
    #: Surrounds a call that may wait for the device, given what says that someone waits for that.
    lull: Callable[[Callable[[], bool]], AbstractContextManager[object]] = nullcontext

    @cached_property
    def native(self) -> Driver:
        """What the engine calls for each task. By default that calls the methods below."""
        return CallbackDriver(self)

    # Threads

    def bind(self, device: int) -> Any:
        """Make a device current on this thread, and return what `unbind` needs. Nests."""
        return None

    def unbind(self, previous: Any) -> None:
        """Restore what was current before `bind`."""
        return

    @contextmanager
    def bound(self, device: int) -> Iterator[None]:
        previous = self.bind(device)
        try:
            yield
        finally:
            self.unbind(previous)

    @contextmanager
    def bound_to_release(self, device: int) -> Iterator[None]:
        """Like `bound`, for a block that gives a handle back, and so must not be skipped.

        If binding fails it is tried once more, and the error is raised after the block.
        """
        try:
            previous = self.bind(device)
        except DeviceError:
            with self.bound(device):
                yield
            raise
        try:
            yield
        finally:
            self.unbind(previous)

    def adopt_thread(self) -> None:
        """Prepare a thread that the scheduler has started. Nothing is bound yet."""
        return

    # Streams and events

    @abstractmethod
    def create_stream(self, device: int) -> Any: ...

    def create_urgent_stream(self, device: int) -> Any:
        """Return a stream whose kernels start before others', where the driver has priorities."""
        return self.create_stream(device)

    @abstractmethod
    def destroy_stream(self, stream: Any) -> None:
        """Called once the stream is idle, or after `quiesce`."""

    def stream_handle(self, stream: Any) -> int | None:
        """Return the number by which other libraries know a stream."""
        return None

    def lend(self, stream: Any) -> None:
        """Note that a user's function gets a stream, so that its handle must stay valid."""
        return

    def is_capturing(self, stream: Any) -> bool:
        """Whether work put on a stream now would land in another library's graph capture."""
        return False

    def abort_capture(self, stream: Any) -> None:
        """Discard a capture that this thread began on a stream."""
        raise NotImplementedError

    def current_device(self) -> int | None:
        """Return the open device that this thread has made current, if any. Nothing is bound."""
        return None

    def foreign_stream(self, device: int, handle: int) -> Any:
        """Return another library's stream, fit for `record` and `wait`. It is never destroyed."""
        raise TypeError(f"{self.devices[device]} has no streams of other libraries")

    def device_of_stream(self, handle: int) -> int | None:
        """Return the device of a foreign stream, or `None` if it goes by the bound device.

        A stream of a device that is not open here raises `ValueError`.
        """
        return None

    @abstractmethod
    def record(self, stream: Any, timed: bool = False) -> Any:
        """Return an event that completes after the work now on the stream."""

    @abstractmethod
    def wait(self, stream: Any, event: Any) -> None:
        """Order the stream's later work after an event, which may be of another device."""

    @abstractmethod
    def query(self, event: Any) -> bool:
        """Return whether an event is complete."""

    def block_on(self, event: Any) -> None:
        """Sleep, without the GIL, until an event completes or the device faults."""
        raise NotImplementedError

    def recycle(self, event: Any) -> None:
        """Take back an event that nobody will name again. Needs no bound device.

        It is complete, unless the device is lost. Waits that name it may still be queued.
        """
        return

    @abstractmethod
    def elapsed(self, start: Any, end: Any) -> float:
        """Return the seconds, maybe negative, between two complete timed events of one device."""

    def now(self) -> float:
        """Return the host's time, in seconds, on the clock that `elapsed` runs by."""
        return time.perf_counter()

    def report_to(self, progressed: Callable[[], None]) -> None:
        """Take what a thread of the back end's own may call when events complete or fail.

        That wakes waiters sooner than polling does, and it may call any method here.
        """
        return

    def step(self) -> bool:
        """Run a stepped device until an event completes. Return `False` if none can."""
        return False

    # Commands

    @abstractmethod
    def launch(self, stream: Any, command: Launch) -> None:
        """Enqueue a launch that is within the limits, opting in to large shared memory."""

    @abstractmethod
    def copy(self, stream: Any, command: Copy) -> None:
        """Enqueue a copy. The stream is of a device that the copy names."""

    @abstractmethod
    def fill(self, stream: Any, command: Fill) -> None: ...

    def enqueue(self, stream: Any, command: Command) -> None:
        if isinstance(command, Launch):
            self.launch(stream, command)
        elif isinstance(command, Copy):
            self.copy(stream, command)
        elif isinstance(command, Fill):
            self.fill(stream, command)
        else:
            self.launch_graph(stream, command.graph)

    def connect(self, device: int, peer: int) -> bool:
        """Return whether `device`'s streams can copy to and from `peer`, enabling it if so."""
        return False

    def create_graph(self, device: int, nodes: Sequence[GraphNode]) -> Any:
        """Build a launchable graph. It has a `handle`, and one for each node in `nodes`."""
        raise NotImplementedError

    def launch_graph(self, stream: Any, graph: Any) -> None:
        raise NotImplementedError

    def destroy_graph(self, graph: Any) -> None:
        raise NotImplementedError

    # Memory

    @abstractmethod
    def allocate(self, device: int, nbytes: int) -> int:
        """Return the address, aligned to 256, of `nbytes > 0` of uninitialised memory."""

    @abstractmethod
    def free(self, device: int, address: int) -> None:
        """May wait for the device."""

    @abstractmethod
    def allocate_host(self, nbytes: int) -> int:
        """Like `allocate`, for pinned memory that every open device can reach. May wait."""

    @abstractmethod
    def free_host(self, address: int) -> None:
        """May wait for the device."""

    @abstractmethod
    def memory_info(self, device: int) -> tuple[int, int]:
        """Return the free and the total bytes."""

    def device_of_address(self, address: int) -> int | None:
        """Return the open device that holds another library's memory, or `None` if none does."""
        return None

    def is_page_locked(self, address: int) -> bool:
        """Whether anyone has pinned this host memory, so that a `Copy` may name it."""
        return False

    # Kernels

    def inspect(self, spans: Iterable[Span]) -> Inspection | None:
        """If it `is_checked` and can see inside kernels, return what holds a launch to these."""
        return None

    @abstractmethod
    def compile(self, device: int, program: Program) -> Library:
        """Compile, through the disk cache, and load. Slow, and may wait for the device."""

    @abstractmethod
    def load(self, device: int, image: bytes) -> Library:
        """Load a compiled image, whose parameters are `untyped`. May wait for the device."""

    # The end

    def quiesce(self) -> None:
        """After a fault: wait until no command is still touching memory."""
        return

    @abstractmethod
    def close(self) -> None:
        """Let go of pooled events and of the devices, after everything else is given back.

        Pinned arrays and exports that outlive their scheduler put this off. Goes on past errors,
        then raises the first.
        """
