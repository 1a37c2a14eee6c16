from libc.stdint cimport int64_t

cimport numpy as cnp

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
    cpdef bint overlaps(self, View other) except -1


cdef View packed_view(
    int64_t address, tuple shape, cnp.dtype dtype, int device, Ref[CTracker]& tracker
)
