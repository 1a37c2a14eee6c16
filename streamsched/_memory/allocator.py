"""The memory of one device, or pinned host memory: when to go to the driver, and for how much."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final, Protocol

from .._backends import HOST
from .._engine import Engine, Future, SerialWorker
from .._errors import DeviceLostError, OutOfMemoryError
from .native import Allocation, BlockCache

_ALIGNMENT: Final = 256
#: How long a refused allocation waits for idle segments to reach the driver.
_FREE_PATIENCE: Final = 0.05
#: Past this many times the peak, growing first gives back the idle segments that are too small.
_HOARD: Final = 2.5
#: The share of a device that caches leave to other libraries, unless there is a limit.
_HEADROOM: Final = 0.1

Search = Callable[[], Allocation | None]


class Users(Protocol):
    """Other libraries that may have work queued on a block."""

    def settle(self) -> list[Future] | None:
        """Once the block is dropped: return the work to wait for, or `None` to be asked again."""


class CachingAllocator(BlockCache):
    """Any thread may use it."""

    def __init__(
        self, engine: Engine, janitor: SerialWorker, device: int, limit: int | None
    ) -> None:
        super().__init__(engine, limit)
        self.device = device
        self.limit = limit
        #: Drops memory that is only a cache until a search succeeds. No cache grows meanwhile.
        self.evict_until: Callable[[Search], Allocation | None] = lambda search: search()
        self._janitor = janitor
        #: Set once the newest of the segments that were shed has reached the driver.
        self._shed = threading.Event()
        self._shed.set()
        #: Whether an allocation needs the room that those segments take.
        self._is_short = False
        #: What threads are getting from the driver just now, by their identities.
        self._growth: dict[int, int] = {}

    def allocate(
        self, nbytes: int, padding: int = 0, insist: bool = True, evicts: bool = True
    ) -> Allocation:
        """Lease `nbytes > 0`. For the host this may wait for the device.

        A caller with another way out need not `insist`, which takes a garbage collection.
        """
        size = _aligned(nbytes + padding)
        find = partial(self._find, nbytes, size)
        allocation, retry = find(), partial(self.evict_until, find) if evicts else find
        if allocation is None and size <= self.capacity:
            allocation = retry()
            if allocation is None and insist:
                gc.collect()  # A traceback can keep dropped arrays in a cycle.
                allocation = retry()
        if allocation is None:
            raise self.exhausted(nbytes)
        return allocation

    def allocate_spare(self, nbytes: int, padding: int, wanted: int) -> Allocation | None:
        """Lease what nobody else needs, for a cache. A new segment has up to `wanted` bytes."""
        size = _aligned(nbytes + padding)
        if (found := self.take(nbytes, size, True)) is None and self.has_busy_blocks:
            self.engine.poll()
            found = self.take(nbytes, size, True)
        if found is None:
            self._shed_in_background()
            room = self._spare_room() // _ALIGNMENT * _ALIGNMENT
            large = min(_aligned(wanted), room)
            if room >= size and ((large > size and self._grow(large)) or self._grow(size)):
                found = self.take(nbytes, size, True)
        return found or self.reclaim(nbytes, size)

    @property
    def capacity(self) -> int:
        return self.limit or self.engine.backend.devices[self.device].total_memory

    def make_room(self, nbytes: int, padding: int, insist: bool) -> Allocation:
        """Like `allocate`, but waits for the driver to take back what we have given up."""
        with contextlib.suppress(OutOfMemoryError):
            return self.allocate(nbytes, padding, insist)
        while not self._shed.wait(_FREE_PATIENCE) and self.engine.fault is None:
            pass
        return self.allocate(nbytes, padding, insist=False)

    def expect(self, sizes: Sequence[int]) -> bool:
        """Get one segment for many blocks, if the cache is far short, and return whether it did."""
        total = sum(map(_aligned, sizes))
        return len(sizes) > 1 and total > 2 * (self.reserved - self.allocated) and self._grow(total)

    def stock(self, nbytes: int, count: int) -> None:
        """Add room for so many blocks to the cache, in place of segments that are too small."""
        size = _aligned(nbytes)
        self._shed_in_background(size)
        for _ in range(-(-count // max(self.segment_size // size, 1))):
            if not self._grow(size):
                raise self.exhausted(nbytes)

    def free(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Give what was shed to the driver, which may wait for the device. Goes on past errors."""
        if self.unfreed:
            with self.engine.backend.lull(is_wanted):
                self._free_all()

    def release_unexported(self, is_wanted: Callable[[], bool]) -> None:
        """After closing: free each segment that no export is in."""
        self.close(set(self.exported.copy().values()))
        self.free(is_wanted)

    def _free_all(self) -> None:
        backend, errors, self._is_short = self.engine.backend, [], False
        while True:
            try:
                address = self.unfreed.pop()
            except IndexError:
                break
            try:
                with backend.bound_to_release(max(self.device, 0)):
                    if self.device == HOST:
                        backend.free_host(address)
                    else:
                        backend.free(self.device, address)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _find(self, nbytes: int, size: int) -> Allocation | None:
        take = partial(self.take, nbytes, size)

        def take_new() -> Allocation | None:
            while self._grow(size):  # Another thread may take it first.
                if found := take(True):
                    return found
            return None

        if found := take():
            return found
        self.engine.failures.release_frames()
        if self.has_busy_blocks:
            self.engine.poll()
        if found := take():
            return found
        # Pinned memory is scarce.
        if self.device == HOST or self.reserved > _HOARD * max(self.peak, self.allocated + size):
            self._shed_in_background(size)
        found = take_new()
        if found is None and (freed := self._shed_in_background()) is not None:
            found = take_new()
            if found is None and self._fits(size) and freed.wait(_FREE_PATIENCE):
                found = take_new()
        # The host would touch a busy block at once, without waiting for its users.
        if self.device == HOST:
            return found or take(True)
        return found or self.reclaim(nbytes, size) or take_new()

    def _fits(self, size: int) -> bool:
        return self.limit is None or self.reserved + size <= self.limit

    def _spare_room(self) -> int:
        if self.limit is not None:
            return self.limit - self.reserved
        backend = self.engine.backend
        with self.engine.bound(self.device):
            free, total = backend.memory_info(self.device)
        return free - int(_HEADROOM * total)

    def _grow(self, size: int) -> bool:
        for wanted in (self.segment_size, size) if size < self.segment_size else (size,):
            try:
                self.in_transit += 1
                self._growth[threading.get_ident()] = wanted
                if self._fits(sum(self._growth.values())):
                    self._fetch(wanted)
                    return True
            except OutOfMemoryError:
                continue
            except DeviceLostError as error:
                raise self.engine.lose(error) from error
            finally:
                self.in_transit -= 1
                self._growth.pop(threading.get_ident(), None)
        return False

    def _fetch(self, size: int) -> None:
        backend = self.engine.backend
        with self.engine.bound(max(self.device, 0)):
            host = self.device == HOST
            address = backend.allocate_host(size) if host else backend.allocate(self.device, size)
            self.grow(address, size)  # Before unbinding, which can fail.

    def _shed_in_background(self, *below: int) -> threading.Event | None:
        is_any = self.shed(*below)
        if self.unfreed and (not below or self.limit is not None):
            self._is_short = True
        if not is_any:
            return None
        freed = threading.Event()
        self._janitor.put(partial(self.free, lambda: self._is_short))
        self._janitor.put(freed.set)
        self._shed = freed
        return freed

    def exhausted(self, nbytes: int) -> OutOfMemoryError:
        asked = f"cannot allocate {nbytes} bytes"
        used = f"{self.allocated} bytes are in use"
        if self.device == HOST:
            return OutOfMemoryError(f"{asked} of pinned host memory: {used}")
        device = self.engine.backend.devices[self.device]
        if nbytes > (most := device.limits.max_array_bytes or nbytes):
            return OutOfMemoryError(f"{asked} on {device}, whose max_array_bytes is {most}")
        limit = "the device has" if self.limit is None else "memory_limit is"
        if self.allocated + nbytes <= self.capacity and not self._shed.is_set():
            return OutOfMemoryError(
                f"{asked} on {device} yet: {used}, and the driver frees dropped memory only once "
                f"the device is idle; await sched.wait_for_capacity(nbytes={nbytes}) first"
            )
        return OutOfMemoryError(
            f"{asked} on {device}: {used}, {self.reserved} are reserved, and {limit} "
            f"{self.capacity}; drop arrays, or pass host_fallback=True"
        )


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT
