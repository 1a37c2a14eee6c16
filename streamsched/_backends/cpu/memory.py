"""Host memory in the role of device memory. None of this needs a compiler."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from ctypes import c_int, c_long, c_size_t, c_void_p

from ..._errors import DeviceError, DeviceUnavailableError, OutOfMemoryError

# Garbage shows up reads of memory that was never written. Filling all of a large block would
# commit pages that may never be used.
_GARBAGE = 0xCD
_GARBAGE_BYTES = 2 << 20

# With a spare page, a kernel that overruns a little harms nothing else in the process.
_SLACK = mmap.PAGESIZE
_MS_ASYNC = 1


def total_memory() -> int:
    """Both the CPU device and the simulator start here, so this is where they are refused."""
    if not hasattr(os, "RTLD_LOCAL"):
        raise DeviceUnavailableError(
            "the CPU device and the simulator need Linux or macOS; on Windows, run them under WSL"
        )
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Heap:
    """The blocks of one device, or the pinned ones. Any thread may call.

    It takes no lock, since a signal handler inside a call could wait for a thread that wants it.
    """

    def __init__(self, name: str, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._name = name
        self._blocks: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        self.used += nbytes
        try:
            address = _map(nbytes) if self.used <= self.capacity else None
            if address is None:
                raise OutOfMemoryError(
                    f"{self._name} has no room for {nbytes} bytes, with {self.used - nbytes} of "
                    f"{self.capacity} in use; free some arrays, or work in smaller pieces"
                )
        except BaseException:
            self.used -= nbytes
            raise
        self._blocks[address] = nbytes
        ctypes.memset(address, _GARBAGE, min(nbytes, _GARBAGE_BYTES))
        return address

    def free(self, address: int) -> None:
        nbytes = self._blocks.pop(address, None)
        if nbytes is None:
            raise DeviceError(f"{address:#x} is not an allocation of {self._name}")
        self.used -= nbytes
        _libc().munmap(address, nbytes + _SLACK)


@functools.cache
def _libc() -> ctypes.CDLL:
    """An `mmap` object would unmap a block that is leaked on purpose, or one in use at exit."""
    libc = ctypes.CDLL(None)
    libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes = (c_void_p, c_size_t)
    libc.msync.argtypes = (c_void_p, c_size_t, c_int)
    libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
    return libc


def _map(nbytes: int) -> int | None:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = _libc().mmap(None, nbytes + _SLACK, access, flags, -1, 0)
    if address == -1:
        return None
    if nbytes >= 4 << 20 and hasattr(mmap, "MADV_HUGEPAGE"):
        _libc().madvise(address, nbytes, mmap.MADV_HUGEPAGE)
    return address


def is_mapped(address: int, nbytes: int) -> bool:
    """Return whether the process has all of these pages."""
    offset = address % mmap.PAGESIZE
    return not _libc().msync(address - offset, offset + nbytes, _MS_ASYNC)
