"""The memory of one device, or pinned host memory: who has it, and when it comes back."""

from __future__ import annotations

import gc
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Final, cast

from .._backends.commands import HOST
from .._errors import DeviceLostError, OutOfMemoryError
from .._plan.region import Region
from .._plan.tracker import FENCE, Access, Tracker
from .engine import Engine
from .node import RETIRED, Node, host_node
from .pool import Block, Pool, aligned
from .workers import SerialWorker

#: Smaller blocks share an allocation of this size.
_SEGMENT: Final = 2 << 20
#: How long a refused allocation waits for idle segments to reach the driver.
_FREE_PATIENCE: Final = 0.05


class Lease:
    """Ownership of a block. Tasks hold only its tracker, so it can end while they still run."""

    __slots__ = ("block", "heap", "tracker")

    def __init__(self, heap: Heap, block: Block, tracker: Tracker) -> None:
        self.heap = heap
        self.block = block
        self.tracker = tracker

    def __del__(self) -> None:
        # An idle tracker stays idle. Its spoils may hold a traceback, and all that that holds.
        self.heap.dropped.append((self.block, None if self.tracker.is_idle() else self.tracker))


class Export:
    """Held by whatever lets a lease's address out. Its memory then survives closing."""

    __slots__ = ("__weakref__", "lease")

    def __init__(self, lease: Lease) -> None:
        self.lease = lease


class Heap:
    """A pool with its driver and its limit. The engine's lock guards it, but no driver call."""

    def __init__(
        self, engine: Engine, janitor: SerialWorker, device: int, limit: int | None
    ) -> None:
        self.device = device
        self.limit = limit
        self.pool = Pool()
        self.allocated = 0
        self.peak = 0
        #: Finalizers append here, and do no more.
        self.dropped: deque[tuple[Block, Tracker | None]] = deque()
        #: Called, from a finalizer, when an export ends.
        self.export_ended: Callable[[], None] | None = None
        self._engine = engine
        self._janitor = janitor
        #: Dropped blocks that tasks still use, each with the node that retires after those.
        self._busy: dict[Block, Node] = {}
        self._exports: dict[weakref.ref[Export], Block] = {}

    def allocate(self, nbytes: int, padding: int = 0, insist: bool = True) -> Lease:
        """Lease `nbytes > 0`. On the host heap this may wait for the device.

        A caller with another way out need not `insist`, which takes a garbage collection.
        """
        size = aligned(nbytes + padding)
        block = self._find(size)
        if block is None and insist:
            gc.collect()  # A traceback can keep dropped arrays in a cycle.
            block = self._find(size)
        if block is None:
            raise self._exhausted(nbytes)
        return self._lease(block, nbytes)

    def allocate_cached(self, nbytes: int) -> Lease | None:
        """Like `allocate`, but with no driver call, so it never waits."""
        with self._engine.lock:
            self.collect()
            block = self.pool.take(aligned(nbytes))
        return None if block is None else self._lease(block, nbytes)

    def allocate_over(self, block: Block, nbytes: int, users: list[Node]) -> Lease | None:
        """Lease a dropped block that is still in use, ordered after its own users and these."""
        with self._engine.lock:
            self.collect()
            if block not in self._busy or not block.size // 2 < aligned(nbytes) <= block.size:
                return None
            fences = cast("list[Node]", self._busy.pop(block).deps) + users
            self.allocated -= block.size
            return self._lease(Block(block.address, block.size, block.segment, fences), nbytes)

    def stock(self, nbytes: int, count: int) -> None:
        """Add room for so many blocks to the cache, in place of segments that are too small."""
        size = aligned(nbytes)
        self._shed_in_background(size)
        for _ in range(-(-count // max(_SEGMENT // size, 1))):
            block = self._grow(size)
            if block is None:
                raise self._exhausted(nbytes)
            with self._engine.lock:
                self.pool.give(block, [])

    def _lease(self, block: Block, nbytes: int) -> Lease:
        tracker = Tracker(Region(block.address, nbytes))
        with self._engine.lock:
            for fence in dict.fromkeys(block.fences):
                if fence.state != RETIRED:
                    fence.accesses += (tracker.impose(fence, tracker.whole),)
            block.fences = []
            self.allocated += block.size
            self.peak = max(self.peak, self.allocated)
        return Lease(self, block, tracker)

    def collect(self) -> None:
        """Take back dropped blocks, each as soon as its last task retires."""
        engine = self._engine
        with engine.lock:
            while self.dropped and engine.death is None:
                block, tracker = self.dropped.popleft()
                if tracker is None or tracker.is_idle():
                    self._release(block, [])
                    continue
                marker = host_node("free", accesses=(Access(tracker, tracker.whole, FENCE),))
                marker.nbytes = block.size
                marker.cleanup = partial(self._marker_retired, block, marker)
                self._busy[block] = marker
                engine.markers += 1
                engine.submit(marker)

    def shed(self, below: float = math.inf) -> list[int]:
        """Take the idle segments out of the pool. The caller frees them."""
        with self._engine.lock:
            self.collect()
            return self.pool.shed(below)

    def free(self, segments: list[int]) -> None:
        """Give segments to the driver, which may wait for the device. Goes on past errors."""
        backend = self._engine.backend
        errors = []
        for address in segments:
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

    def export(self, lease: Lease) -> Export:
        export = Export(lease)
        self._exports[weakref.ref(export, self._forget_export)] = lease.block
        return export

    def exported(self, address: int) -> Lease | None:
        """Return the lease of which some export holds an address."""
        for reference, block in self._exports.copy().items():
            export = reference()
            if export is not None and 0 <= address - block.address < block.size:
                return export.lease
        return None

    def release_unexported(self) -> None:
        """After closing: free each segment that no export is in."""
        with self._engine.lock:
            kept = {block.segment for block in self._exports.copy().values()}
            segments = [address for address in self.pool.segments if address not in kept]
            for address in segments:
                self.pool.forget(address)
            self.dropped = deque(maxlen=0)  # Nothing will collect them now.
            self.allocated = min(self.allocated, self.pool.reserved)
        self.free(segments)

    def _forget_export(self, reference: weakref.ref[Export]) -> None:
        del self._exports[reference]
        if self.export_ended is not None:
            self.export_ended()

    def _find(self, size: int) -> Block | None:
        with self._engine.lock:
            self.collect()
            block = self.pool.take(size)
            if block is None and self._busy and self._engine.poll():
                block = self.pool.take(size)
        if block is None and self.device == HOST:
            self._shed_in_background(size)  # Pinned memory is scarce.
        block = block or self._grow(size)
        if block is None and (freed := self._shed_in_background()) is not None:
            block = self._grow(size)
            if block is None and self._fits(size) and freed.wait(_FREE_PATIENCE):
                block = self._grow(size)
        return block or self._reclaim(size)

    def _fits(self, size: int) -> bool:
        return self.limit is None or self.pool.reserved + size <= self.limit

    def _grow(self, size: int) -> Block | None:
        # Under a small limit, a full-sized segment would crowd out larger arrays.
        shared = _SEGMENT if self.limit is None else min(_SEGMENT, aligned(self.limit // 16))
        backend = self._engine.backend
        for wanted in (shared, size) if size < shared else (size,):
            if not self._fits(wanted):
                continue
            try:
                with backend.bound(max(self.device, 0)):
                    if self.device == HOST:
                        address = backend.allocate_host(wanted)
                    else:
                        address = backend.allocate(self.device, wanted)
                    # The pool takes it before unbinding, which can fail.
                    with self._engine.lock:
                        self.pool.grow(address, wanted)
                        return self.pool.take(size)
            except OutOfMemoryError:
                continue
            except DeviceLostError as error:
                raise self._engine.lost(error) from error
        return None

    def _shed_in_background(self, below: float = math.inf) -> threading.Event | None:
        segments = self.shed(below)
        if not segments:
            return None
        freed = threading.Event()
        self._janitor.put(partial(self.free, segments))
        self._janitor.put(freed.set)
        return freed

    def _reclaim(self, size: int) -> Block | None:
        """Reuse dropped blocks that are still in use, oldest first."""
        if self.device == HOST:
            return None  # The host would touch it at once, without waiting for those users.
        with self._engine.lock:
            while (found := self.pool.take(size)) is None and self._busy:
                block = next(iter(self._busy))
                self._release(block, cast("list[Node]", self._busy.pop(block).deps))
            return found

    def _marker_retired(self, block: Block, marker: Node) -> None:
        self._engine.markers -= 1
        if self._busy.pop(block, None) is marker:
            self._release(block, [])

    def _release(self, block: Block, fences: list[Node]) -> None:
        self.allocated -= block.size
        self.pool.give(block, fences)

    def _exhausted(self, nbytes: int) -> OutOfMemoryError:
        asked = f"cannot allocate {nbytes} bytes"
        used = f"{self.allocated} bytes are in use"
        if self.device == HOST:
            return OutOfMemoryError(f"{asked} of pinned host memory: {used}")
        device = self._engine.backend.devices[self.device]
        limit = "the device has" if self.limit is None else "memory_limit is"
        return OutOfMemoryError(
            f"{asked} on {device}: {used}, {self.pool.reserved} are reserved, and {limit} "
            f"{self.limit or device.total_memory}; drop arrays, or pass host_fallback=True"
        )
