# Who has which block of memory, and when it comes back. The GIL guards all of this.

cimport cython
from libc.string cimport memcpy

from streamsched._engine.core cimport Priority, Work
from streamsched._engine.native cimport Future, new_row, tracker_of
from streamsched._plan cimport Region, excludes

import time

cdef uint64_t _ANY = <uint64_t>-1
#: Smaller blocks share a segment of this size.
cdef uint64_t _SEGMENT = 2 << 20
#: A block may pin as much of a segment again as it takes; a small one seven times as much, up to
#: this. Or 4 bytes that live on could keep a huge segment from the driver.
cdef uint64_t _MAX_SLACK = 7 << 20
#: A copy up to this size may get a slot, and is then issued ahead like any other.
cdef uint64_t _MAX_SLOT = 4 << 20
MAX_SLOT = _MAX_SLOT


@cython.final
@cython.no_gc_clear
@cython.freelist(16)
cdef class Allocation:
    """Ownership of a block. Tasks hold only its tracker, so it can end while they still run."""

    def __dealloc__(self):
        if self.cache is not None and self._landlord is None and not self.cache._closed:
            self.cache._dropped.push_back(self.held)

    def sublet(self, dtype):
        """Return another owner of the block, whose end is not that of the lease."""
        cdef Allocation tenant = Allocation.__new__(Allocation)
        tenant._landlord, tenant.cache, tenant.dtype = self, self.cache, dtype
        tenant.held = self.held
        return tenant

    @property
    def address(self):
        return self.held.block.address

    @property
    def size(self):
        return self.held.block.size

    @property
    def segment(self):
        return self.held.block.segment

    @property
    def serial(self):
        """Names the block after this has been dropped."""
        return self.held.serial

    @property
    def tracker(self):
        return tracker_of(self.held.tracker)


@cython.final
cdef class Export:
    """Held by whatever lets an allocation's address out. Its memory then survives closing."""

    cdef object __weakref__
    cdef readonly Allocation allocation
    cdef BlockCache _cache

    def __init__(self, Allocation allocation not None, bint holds_block=True):
        """Unless it `holds_block`, that can be dropped and leased again meanwhile."""
        self.allocation, self._cache = allocation if holds_block else None, allocation.cache
        self._cache.exported[<size_t><void*>self] = allocation.held.block.segment

    def __del__(self):
        if self._cache is not None:
            self._cache.exported.pop(<size_t><void*>self, None)
            self._cache.export_ended()


@cython.final
@cython.no_gc
cdef class _Marker(Payload):
    """Of the step that follows all users of a dropped block."""

    cdef BlockCache cache
    cdef Block block
    cdef uint64_t serial

    cdef int end(self, Future future) except -1:
        cdef BlockCache cache = self.cache
        cache._markers.pop(self.serial, None)
        cache.free_list.lower_fence(self.serial)
        if cache._busy.pop(self.serial, None) is not None:
            cache._release(self.block)
        return 0


cdef class BlockCache:
    """The half of an allocator that makes no driver call."""

    def __init__(self, Engine engine not None, limit):
        self.engine = engine
        # Under a small limit, a full-sized segment would crowd out larger arrays.
        self._slack = _MAX_SLACK if limit is None else aligned(min(limit // 16, _MAX_SLACK))
        self.segment_size = min(_SEGMENT, self._slack)
        #: By serial number: the futures of markers, and those whose blocks have no new owner yet.
        self._markers = {}
        self._busy = {}
        self.consumers, self.exported, self.export_ended, self.unfreed = {}, {}, int, []

    @property
    def reserved(self):
        return self.free_list.reserved()

    @property
    def has_busy_blocks(self):
        return bool(self._busy)

    def holds(self, uint64_t start, uint64_t stop):
        return self.free_list.holds(start, stop)

    def collect(self):
        self._collect()

    def take(self, uint64_t nbytes, uint64_t size, bint any_fit=False):
        return self._take(nbytes, size, any_fit)

    cdef int _collect(self) except -1:
        """Take back dropped blocks, each as soon as its last task is done."""
        cdef vector[Lease] dropped
        cdef size_t at = 0
        if self._dropped.empty() or self.engine.fault is not None:
            return 0
        dropped.swap(self._dropped)
        self.in_transit += 1
        try:
            while at < dropped.size():
                if self.consumers and not _follow_consumers(self, dropped[at]):
                    self._dropped.push_back(dropped[at])
                elif self.engine.native.get().is_idle(dropped[at].tracker.get()[0]):
                    self._release(dropped[at].block)
                elif self.engine.fault is None:
                    _mark(self, dropped[at])
                at += 1
        finally:
            self.in_transit -= 1
            for at in range(at, dropped.size()):
                self._dropped.push_back(dropped[at])
        return self.engine.deliver()

    cdef Allocation _take(self, uint64_t nbytes, uint64_t size, bint any_fit):
        """Lease `nbytes > 0` in a cached block of at least `size`, if there is one."""
        if not self._dropped.empty():
            self._collect()
        size = aligned(size)
        cdef uint64_t largest = max(size + max(size, min(7 * size, self._slack)), self.segment_size)
        cdef Block block = self.free_list.take(size, _ANY if any_fit else largest)
        return self._lease(block, nbytes) if block.size else None

    def grow(self, uint64_t address, uint64_t size):
        self.free_list.grow(address, size)

    def reclaim(self, uint64_t nbytes, uint64_t size):
        """Like `take`, reusing dropped blocks that are still in use, oldest first."""
        cdef _Marker marker
        cdef int patience = 1000  # It has an end, since this may be a finalizer in that thread.
        while (allocation := self._take(nbytes, size, True)) is None:
            if not self._busy:
                if not self.in_transit or not patience:
                    break
                patience -= 1
                time.sleep(0.001)
                continue
            marker = self._busy.pop(next(iter(self._busy)))
            marker.block.fences.push_back(marker.serial)
            self.free_list.raise_fence(marker.serial)
            self._release(marker.block)
        return allocation

    def take_over(self, uint64_t serial, uint64_t nbytes, users):
        """Lease a dropped block that is still in use, ordered after its own users and these."""
        self._collect()
        cdef _Marker marker = self._busy.get(serial)
        if marker is None or not marker.block.size // 2 < aligned(nbytes) <= marker.block.size:
            return None
        del self._busy[serial]
        self.allocated -= marker.block.size
        marker.block.fences.push_back(serial)
        allocation = self._lease(marker.block, nbytes)
        self.engine.fence(allocation.tracker.whole(excludes), users)
        return allocation

    def shed(self, uint64_t below=_ANY):
        """Move the idle segments under a size to `unfreed`, and return whether there were any."""
        self._collect()
        cdef list segments = self.free_list.shed(below)
        self.unfreed.extend(segments)
        return bool(segments)

    def close(self, kept):
        """Lease nothing more. The segments that are not `kept` go to `unfreed`."""
        self._closed = True
        self._dropped.clear()
        self._markers.clear()
        self._busy.clear()
        self.consumers.clear()
        segments = [address for address in self.free_list.segments() if address not in kept]
        for address in segments:
            self.free_list.forget(address)
        self.allocated = min(self.allocated, self.free_list.reserved())
        self.unfreed.extend(segments)

    cdef Allocation _lease(self, Block& block, uint64_t nbytes):
        cdef Allocation allocation = Allocation.__new__(Allocation)
        self._serial += 1
        allocation.held.serial = self._serial
        allocation.held.tracker = Ref[CTracker](new CTracker(Region(block.address, nbytes)))
        allocation.held.block = block
        allocation.held.block.fences.clear()
        allocation.cache = self
        self.allocated += block.size
        self.peak = max(self.peak, self.allocated)
        if not block.fences.empty():
            markers = [self._markers.get(serial) for serial in block.fences]
            self.engine.fence(allocation.tracker.whole(excludes), filter(None, markers))
        return allocation

    cdef int _release(self, Block& block) except -1:
        if not self._closed:
            self.allocated -= block.size
            self.free_list.give(block)
        return 0


cdef bint _follow_consumers(BlockCache cache, Lease& dropped) except -1:
    """Count their work among a dropped block's users. False if that cannot be done yet."""
    consumers = cache.consumers.get(dropped.serial)
    if consumers is not None:
        ends = consumers.settle()
        if ends is None:
            return False
        cache.engine.fence(tracker_of(dropped.tracker).whole(excludes), ends)
        cache.consumers.pop(dropped.serial, None)
    return True


cdef int _mark(BlockCache cache, Lease& dropped) except -1:
    cdef Ref[Place] whole = Ref[Place](new Place(dropped.tracker, dropped.tracker.get().whole()))
    cdef _Marker marker = _Marker.__new__(_Marker)
    cdef Future future = Future.__new__(Future)
    cdef Row row = new_row(cache.engine.driver, "an earlier owner's task")
    marker.cache, marker.block, marker.serial = cache, dropped.block, dropped.serial
    marker.nbytes = dropped.block.size
    future._name = row.name
    future.ticket.priority = Priority.low  # Or dropping an array would hurry its tasks.
    row.step().work = Work.join
    row.touch_place(whole, excludes, None)
    row.keep(marker)
    cache.engine.start(future, row)
    # No sooner: another thread could reuse the block, with nothing yet to be ordered after.
    cache._markers[marker.serial], cache._busy[marker.serial] = future, marker
    return 0


@cython.final
@cython.no_gc
cdef class Slot(Payload):
    """Some pinned memory, until this is dropped."""

    def __dealloc__(self):
        if self._slots is not None:
            self._slots._free_list.give(self.block)
            self._slots._taken -= 1
            if not self._slots._taken:
                self._slots._keeper = None

    @property
    def address(self):
        return self.block.address

    cdef int end(self, Future future) except -1:
        if self.target and future._failure is None:
            memcpy(self.target, <void*>self.block.address, self.nbytes)
        return 0


@cython.final
cdef class Slots:
    """The pinned memory that small copies pass through."""

    def __init__(self, uint64_t address, uint64_t size):
        self._free_list.grow(address, size)

    cpdef Slot take(self, uint64_t nbytes):
        """Return a slot for `nbytes > 0`, if there is room."""
        if nbytes > _MAX_SLOT or self._closed:
            return None
        cdef Slot slot = Slot.__new__(Slot)
        slot.block = self._free_list.take(aligned(nbytes), _ANY)
        if not slot.block.size:
            return None
        slot._slots, slot.nbytes = self, nbytes
        self._taken += 1
        return slot

    def close(self, keeper):
        """Give out no more, and hold `keeper` for as long as some thread may be filling one."""
        self._closed, self._keeper = True, keeper if self._taken else None
