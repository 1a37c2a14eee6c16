"""The CPU as a device."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._compile import Program
from ..base import Backend, Platform
from ..compiled import CompiledBackend
from ..device import Device, Limits
from ..native import CpuDriver
from ..program import Inspection, Library, Span
from .host import cores, model
from .inspection import HostInspection
from .library import HostLibrary, read_host_image
from .memory import Heap, total_memory


class CpuPlatform(Platform):
    """Lists `cpu:0`. Any other index is one more virtual device on the same cores."""

    def devices(self) -> list[Device]:
        return [self._device(0)]

    def device(self, index: int) -> Device | None:
        return self._device(index) if index >= 0 else None

    def open(self, devices: Sequence[Device]) -> Backend:
        return CpuBackend(devices)

    def _device(self, index: int) -> Device:
        limits = Limits(multiprocessors=cores())
        machine = platform.machine()
        return Device("cpu", index, model(), machine, total_memory(), None, None, limits, self)


class Stream(NamedTuple):
    handle: int
    device: int


class CpuBackend(CompiledBackend):
    """Its driver and its heaps each guard their own state. One fault ends all devices."""

    hardware_queues = 64
    copies_pageable = True
    can_block = True
    dlpack_type = 1

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self.native = self._driver = CpuDriver()
        self._heaps = [Heap(str(device), device.total_memory) for device in devices]
        self._pinned = Heap("pinned host memory", total_memory())
        self._streams: set[Stream] = set()

    def create_stream(self, device: int) -> Stream:
        stream = Stream(self._driver.create_stream(), device)
        self._streams.add(stream)
        return stream

    def destroy_stream(self, stream: Stream) -> None:
        self._streams.remove(stream)
        self._driver.destroy_stream(stream)

    def connect(self, device: int, peer: int) -> bool:
        return True

    def allocate(self, device: int, nbytes: int) -> int:
        return self._heaps[device].allocate(nbytes)

    def free(self, device: int, address: int) -> None:
        self._heaps[device].free(address)

    def allocate_host(self, nbytes: int) -> int:
        return self._pinned.allocate(nbytes)

    def free_host(self, address: int) -> None:
        self._pinned.free(address)

    def memory_info(self, device: int) -> tuple[int, int]:
        heap = self._heaps[device]
        return heap.capacity - heap.used, heap.capacity

    def inspect(self, spans: Iterable[Span]) -> Inspection | None:
        return HostInspection(spans) if self.is_checked else None

    def compile(self, device: int, program: Program) -> Library:
        return HostLibrary(*read_host_image(program), self.is_checked)

    def load(self, device: int, image: bytes) -> Library:
        return HostLibrary(*read_host_image(image), self.is_checked)

    def quiesce(self) -> None:
        self._driver.fail("the device was stopped")
        for stream in tuple(self._streams):
            self._driver.finish(stream)

    def close(self) -> None:
        if self._streams:
            self.quiesce()
