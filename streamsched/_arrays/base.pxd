cimport numpy as cnp

from streamsched._memory.blocks cimport Allocation
from streamsched._memory.view cimport View
from streamsched._runtime.admission cimport DeviceState


cdef class ArrayBase:
    cdef object __weakref__
    cdef readonly DeviceState _state
    cdef readonly View _view
    cdef readonly Allocation _allocation
    cdef readonly bint _readonly
    cdef public object _export

    cpdef ArrayBase _with(self, View view)


cpdef ArrayBase packed_array(
    object kind, DeviceState state, Allocation allocation, tuple shape, cnp.dtype dtype, int device
)
