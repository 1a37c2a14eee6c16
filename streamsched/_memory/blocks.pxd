from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.vector cimport vector

from streamsched._engine.engine cimport Engine
from streamsched._engine.future cimport Payload
from streamsched._plan cimport CTracker, Ref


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
    cdef dict _markers
    cdef dict _busy
    cdef uint64_t _serial, _slack
    cdef bint _closed

    cpdef int collect(self) except -1
    cpdef Allocation take(self, uint64_t nbytes, uint64_t size, bint any_fit=*)
    cdef Allocation _lease(self, Block& block, uint64_t nbytes)
    cdef int _release(self, Block& block) except -1


cdef class Slot(Payload):
    cdef Slots _slots
    cdef Block block
    #: Where its bytes go when its task succeeds.
    cdef void* target
    cdef object keep


cdef class Slots:
    cdef FreeList _free_list
    cdef Py_ssize_t _taken
    cdef bint _closed
    cdef object _keeper

    cpdef Slot take(self, uint64_t nbytes)
