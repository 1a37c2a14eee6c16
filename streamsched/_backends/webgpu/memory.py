"""WebGPU has buffers and no addresses, so each buffer gets a range of made-up ones."""

from __future__ import annotations

import bisect
import threading
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ..._errors import DeviceError, OutOfMemoryError
from ..device import Device

if TYPE_CHECKING:
    from .driver import Gpu

#: Every device can bind an array that starts at a multiple of this.
ALIGNMENT: Final = 256
#: No process has memory this high up. Each device has so many addresses, and uses none twice.
_ADDRESSES: Final = 1 << 58
_MAX_CACHED: Final = 4096


class Place(NamedTuple):
    buffer: Any
    offset: int

    def plus(self, nbytes: int) -> Place:
        return Place(self.buffer, self.offset + nbytes)


class Memory:
    """One device's buffers. Any thread may call, and `_lock` guards changes.

    A buffer is dropped and never destroyed, since submitting a destroyed one aborts the process.
    """

    def __init__(self, gpu: Gpu, device: Device, number: int) -> None:
        self.gpu = gpu
        self.device = device
        #: Of the start of a binding.
        self.alignment = gpu.limits["min-storage-buffer-offset-alignment"]
        self.used = 0
        #: For what launches can work out again. That may hold buffers, so freeing one empties it.
        self.cache: dict[object, Any] = {}
        self._lock = threading.RLock()  # A finalizer may allocate in the middle of a call.
        self._next = (number + 1) * _ADDRESSES
        #: In order of address. It is replaced and never changed, so that readers need no lock.
        self._buffers: tuple[tuple[int, Any], ...] = ()
        self._scratch: Any = None

    def allocate(self, nbytes: int) -> int:
        size = aligned(nbytes)
        if self.used + size > self.device.total_memory:
            raise OutOfMemoryError(f"{self.device} has no room for {nbytes} bytes")
        buffer = self.gpu.buffer(size)  # Unlocked, since a signal handler may run in any call.
        with self._lock:
            address = self._next
            self._next += size + ALIGNMENT
            self._buffers += ((address, buffer),)
            self.used += size
        return address

    def free(self, address: int) -> None:
        with self._lock:
            self.used -= self.locate(address).buffer.size
            self._buffers = tuple(entry for entry in self._buffers if entry[0] != address)
            self._scratch = None
            self.cache.clear()

    def locate(self, address: int) -> Place:
        buffers = self._buffers
        if index := bisect.bisect_left(buffers, (address + 1,)):
            start, buffer = buffers[index - 1]
            if address < start + buffer.size:
                return Place(buffer, address - start)
        raise DeviceError(f"{address:#x} is not in the memory of {self.device}")

    def scratch(self, nbytes: int) -> Any:
        """Return a buffer for one command. They run one at a time, so all can share it."""
        with self._lock:
            if self._scratch is None or self._scratch.size < nbytes:
                self.cache.clear()
                self._scratch = self.gpu.buffer(aligned(nbytes))
            return self._scratch

    def remember(self, key: object, value: Any) -> Any:
        if len(self.cache) >= _MAX_CACHED:
            self.cache.clear()
        self.cache[key] = value
        return value


def aligned(nbytes: int, unit: int = ALIGNMENT) -> int:
    return nbytes + -nbytes % unit
