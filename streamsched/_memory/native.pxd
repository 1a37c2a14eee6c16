from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.vector cimport vector

cimport numpy as cnp

from streamsched._engine.native cimport Engine, Payload, RegionSet, Row, Tracker
from streamsched._plan cimport CTracker, Place, Ref


cdef class View:
    cdef readonly int64_t address, nbytes
    cdef readonly tuple shape
    cdef readonly cnp.dtype dtype
    cdef readonly int device
    cdef readonly bint contiguous
    cdef readonly object owner
    cdef tuple _strides
    cdef Ref[CTracker] _tracker
    #: Null if there are no bytes.
    cdef Ref[Place] place

    cdef int _describe(self, int64_t address, tuple shape, tuple strides, cnp.dtype dtype) except -1
    cdef tuple steps(self)
    cdef View _sibling(self, int64_t address, tuple shape, tuple strides, cnp.dtype dtype)
    cpdef View index(self, object key)
    cdef int touch(self, Row row, int mode) except -1
    cpdef bint overlaps(self, View other) except -1


cdef View packed_view(
    int64_t address, tuple shape, cnp.dtype dtype, int device, Ref[CTracker]& tracker
)
cpdef View host_view(cnp.ndarray array, Tracker tracker)


cdef class Extent:
    cdef readonly int64_t start, stop
    cdef readonly Tracker tracker
    #: Where the bytes lie, which may be `HOST`; and the device whose tasks use them, if one does.
    cdef readonly int device
    cdef readonly object home
    cdef readonly bint is_readonly


cdef class AddressBook:
    cdef Tracker _space
    #: Pool blocks and globals, which have trackers of their own and never overlap.
    cdef readonly RegionSet own
    cdef RegionSet _others

    cpdef int add(self, keeper, Extent extent) except -1


cdef extern from "_memory/lease.h" namespace "streamsched" nogil:
    uint64_t aligned(uint64_t)

    cppclass Block:
        uint64_t address, size, segment
        vector[uint64_t] fences

    cppclass FreeList:
        uint64_t reserved()
        vector[uint64_t] segments() except +
        cbool holds(uint64_t, uint64_t)
        void grow(uint64_t, uint64_t) except +
        Block take(uint64_t, uint64_t) except +
        void give(Block) except +
        vector[uint64_t] shed(uint64_t) except +
        void forget(uint64_t) except +
        void raise_fence(uint64_t) except +
        void lower_fence(uint64_t)

    cppclass Lease:
        Block block
        Ref[CTracker] tracker
        uint64_t serial


cdef class BlockCache


cdef class Allocation:
    cdef object __weakref__
    cdef readonly BlockCache cache
    #: What its first array was made of.
    cdef readonly object dtype
    cdef Lease held
    cdef Allocation _landlord


cdef class BlockCache:
    cdef readonly Engine engine
    cdef readonly uint64_t allocated, peak, segment_size
    cdef FreeList free_list
    cdef vector[Lease] _dropped
    #: By serial number: other libraries' streams that may be using a block.
    cdef readonly dict consumers
    #: The segment of each export, by identity; and what a finalizer calls when one ends.
    cdef readonly dict exported
    cdef public object export_ended
    #: Segments that have left the cache and not yet reached the driver.
    cdef readonly list unfreed
    #: How many threads have blocks in hand that will soon be free or busy.
    cdef public Py_ssize_t in_transit
    cdef dict _markers
    cdef dict _busy
    cdef uint64_t _serial, _slack
    cdef bint _closed

    cdef int _collect(self) except -1
    cdef Allocation _take(self, uint64_t nbytes, uint64_t size, bint any_fit)
    cdef Allocation _lease(self, Block& block, uint64_t nbytes)
    cdef int _release(self, Block& block) except -1


cdef class Slot(Payload):
    cdef Slots _slots
    cdef Block block
    #: Where its bytes go when its task succeeds.
    cdef void* target


cdef class Slots:
    cdef FreeList _free_list
    cdef Py_ssize_t _taken
    cdef bint _closed
    cdef object _keeper

    cpdef Slot take(self, uint64_t nbytes)


cdef class CopierBase:
    cdef BlockCache _pinned
    cdef Slots _slots
    cdef bint _copies_pageable

    cdef int copy(self, Row row, View dst, View src, int device) except -1
    cdef int snapshot(self, Row row, View dst, View src) except -1
    cdef bint download(self, Row row, cnp.ndarray result, View src) except -1
    cdef int fill(self, Row row, View view, const char* element, int device) except -1
    cdef bint _fill_from_seed(self, Row row, View view, const char* element) except -1
