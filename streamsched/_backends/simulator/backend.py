"""The simulator behind the back-end interface. It refuses what a strict driver would."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence

from ..._compile import Program
from ..._errors import DeviceError, HazardError
from ..base import Backend, Platform
from ..commands import HOST, Copy, Fill, Launch
from ..cpu import HostInspection, HostLibrary, read_host_image
from ..device import Device, Limits
from ..program import Inspection, Library, Span
from .audit import Access, Audit, span
from .cost import CostModel, Timing, UnkindTiming
from .machine import Event, Machine, Stream, Wait
from .memory import DEVICE_MEMORY, Memory, Owners

# CUDA's names for the default stream.
_DEFAULT_HANDLES = (0, 1, 2)


class SimulatorPlatform(Platform):
    """One simulated machine, shared by all who open it. The machine's lock guards it."""

    def __init__(self, seed: int = 0, devices: int = 1, cost: CostModel | None = None) -> None:
        self.machine = Machine(UnkindTiming(seed) if cost is None else Timing(cost), seed)
        self.audit = Audit()
        self.memory = Memory(devices)
        #: Whether the devices can copy to one another.
        self.peer_access = True
        self._devices = [
            Device("sim", index, "Simulator", "sim", DEVICE_MEMORY, None, None, Limits(), self)
            for index in range(devices)
        ]
        self._numbers = itertools.count()
        self._streams = weakref.WeakValueDictionary[int, Stream]()
        self._default_streams = [self.create_stream(index) for index in range(devices)]

    def devices(self) -> list[Device]:
        return list(self._devices)

    def open(self, devices: Sequence[Device]) -> Backend:
        return SimulatorBackend(self, devices)

    def device_of_stream(self, handle: int) -> Device:
        return self._devices[self.find_stream(handle).device]

    def create_stream(self, index: int) -> Stream:
        with self.machine.lock:
            number = next(self._numbers)
            stream = Stream(f"sim:{index} stream {number}", index, 0x1000 + 0x10 * number)
            self._streams[stream.handle] = stream
            return stream

    def find_stream(self, handle: int, index: int = 0) -> Stream:
        if handle in _DEFAULT_HANDLES:
            return self._default_streams[index]
        with self.machine.lock:
            stream = self._streams.get(handle)
        if stream is None:
            raise ValueError(
                f"{handle:#x} is not a stream of this simulator; "
                "make one with its stream(), and keep it alive"
            )
        return stream


class SimulatorBackend(Backend):
    """Some of a machine's devices. The machine's lock guards it."""

    audits = True
    stepped = True
    dlpack_type = 1

    def __init__(self, platform: SimulatorPlatform, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self._platform = platform
        self._machine = platform.machine
        self._audit = platform.audit
        self._memory = platform.memory
        self._lock = platform.machine.lock
        self._health = platform.machine.health
        self._indices = [device.index for device in devices]
        self._peers: set[tuple[int, int]] = set()

    def create_stream(self, device: int) -> Stream:
        return self._platform.create_stream(self._indices[device])

    def create_urgent_stream(self, device: int) -> Stream:
        stream = self.create_stream(device)
        stream.urgent = True
        return stream

    def destroy_stream(self, stream: Stream) -> None:
        """Do nothing: a stream lasts until its work is done, and is then garbage."""

    def stream_handle(self, stream: Stream) -> int:
        return stream.handle

    def foreign_stream(self, device: int, handle: int) -> Stream:
        return self._platform.find_stream(handle, self._indices[device])

    def device_of_stream(self, handle: int) -> int | None:
        if handle in _DEFAULT_HANDLES:
            return None
        index = self._platform.find_stream(handle).device
        if index not in self._indices:
            raise ValueError(f"the stream is on sim:{index}; add that device to the scheduler")
        return self._indices.index(index)

    def record(self, stream: Stream, timed: bool = False) -> Event:
        with self._lock:
            self._health.check()
            event = Event(self._audit.record(stream))
            self._machine.put(stream, event)
            return event

    def wait(self, stream: Stream, event: Event) -> None:
        with self._lock:
            self._health.check()
            self._audit.wait(stream, event.clock)
            self._machine.put(stream, Wait(event))

    def query(self, event: Event) -> bool:
        if not event.visible:
            self._health.check()
            return False
        with self._lock:
            self._audit.observe(event.clock)
        return True

    def elapsed(self, start: Event, end: Event) -> float:
        if start.time is None or end.time is None:
            raise DeviceError("elapsed time needs two complete events")
        return end.time - start.time

    def now(self) -> float:
        return self._machine.now

    def step(self) -> bool:
        return self._machine.step()

    def launch(self, stream: Stream, command: Launch) -> None:
        # As on the CPU device, another library's array is in plain host memory.
        peers = [peer for device, peer in self._peers if device == stream.device]
        owners = (stream.device, *peers, HOST, None)
        accesses = [(span(*touch), owners) for touch in command.touches if touch[1]]
        self._issue(stream, command, f"the kernel {command.function.name}", accesses)

    def copy(self, stream: Stream, command: Copy) -> None:
        dst, src = self._owner(command.dst_device), self._owner(command.src_device)
        if stream.device not in (dst, src):
            raise DeviceError(f"a copy on {stream.name} must be to or from that device")
        for peer in {dst, src} - {HOST, stream.device}:
            if (stream.device, peer) not in self._peers:
                raise DeviceError(f"sim:{stream.device} has no access to sim:{peer}")
        width, height = command.width, command.height
        if not (width and height):
            return
        pitches = (command.dst_pitch, command.src_pitch) if height > 1 else (width, width)
        if min(pitches) < width or (height > 1 and max(pitches) > Limits.max_pitch):
            raise DeviceError(f"the pitches {pitches} are not valid for rows of {width} bytes")
        written = Access(command.dst, width, height, pitches[0], True)
        read = Access(command.src, width, height, pitches[1], False)
        if dst == src and written.overlaps(read):
            raise HazardError(f"a copy {written} and {read}, which overlap")
        self._issue(stream, command, "a copy", [(written, (dst,)), (read, (src,))])

    def fill(self, stream: Stream, command: Fill) -> None:
        size = command.element_size
        if size not in (1, 2, 4) or command.address % size or command.value >> 8 * size:
            raise DeviceError("a fill takes aligned, unsigned elements of 1, 2 or 4 bytes")
        if command.count:
            access = span(command.address, size * command.count, True)
            self._issue(stream, command, "a fill", [(access, (stream.device, HOST))])

    def connect(self, device: int, peer: int) -> bool:
        if self._platform.peer_access:
            self._peers.add((self._indices[device], self._indices[peer]))
        return self._platform.peer_access

    def allocate(self, device: int, nbytes: int) -> int:
        with self._lock:
            self._health.check()
            return self._memory.allocate(self._owner(device), nbytes)

    def free(self, device: int, address: int) -> None:
        owner = self._owner(device)
        if self._health.fault is not None:
            self._machine.quiesce()
        with self._lock:
            nbytes = self._memory.size_of(owner, address)
            if self._health.fault is None:
                self._audit.check_unused(address, nbytes)
            self._memory.free(owner, address)

    def allocate_host(self, nbytes: int) -> int:
        return self.allocate(HOST, nbytes)

    def free_host(self, address: int) -> None:
        self.free(HOST, address)

    def memory_info(self, device: int) -> tuple[int, int]:
        heap = self._memory.heaps[self._indices[device]]
        return heap.capacity - heap.used, heap.capacity

    def inspect(self, spans: Iterable[Span]) -> Inspection | None:
        return HostInspection(spans) if self.is_checked else None

    def compile(self, device: int, program: Program) -> Library:
        return _Library(program, self.is_checked, self._platform, self._indices[device])

    def load(self, device: int, image: bytes) -> Library:
        return _Library(image, self.is_checked, self._platform, self._indices[device])

    def quiesce(self) -> None:
        self._health.fail("the device was stopped")
        self._machine.quiesce()

    def close(self) -> None:
        """Do nothing: the machine outlives its back ends, and has no handles."""

    def _owner(self, device: int) -> int:
        return HOST if device == HOST else self._indices[device]

    def _issue(
        self,
        stream: Stream,
        command: Launch | Copy | Fill,
        name: str,
        accesses: Sequence[tuple[Access, Owners]],
    ) -> None:
        with self._lock:
            self._health.check()
            for access, owners in accesses:
                self._memory.check(name, access, owners)
            self._audit.issue(stream, name, [access for access, _ in accesses])
            self._machine.put(stream, command)


class _Library(HostLibrary):
    """Its globals count as blocks of its device."""

    def __init__(
        self, given: Program | bytes, checked: bool, platform: SimulatorPlatform, index: int
    ) -> None:
        self._platform = platform
        self._adopted: list[int] = []
        super().__init__(*read_host_image(given), checked)
        with platform.machine.lock:
            for address, size in self.places.values():
                platform.memory.adopt(index, address, size)
                self._adopted.append(address)

    def unload(self) -> None:
        machine = self._platform.machine
        if machine.health.fault is not None:
            machine.quiesce()
        with machine.lock:
            for launch in machine.launches():
                if launch.function in self.functions.values():
                    raise HazardError(f"{launch.function.name} is being unloaded while it runs")
            while self._adopted:
                self._platform.memory.disown(self._adopted.pop())
        super().unload()
