cimport numpy as cnp

from streamsched._memory.native cimport Allocation, View
from streamsched._runtime.native cimport DeviceState, RuntimeBase


cdef class ArrayBase:
    cdef object __weakref__
    cdef readonly DeviceState _state
    cdef readonly View _view
    cdef readonly Allocation _allocation
    cdef readonly bint _readonly
    cdef public object _export
    #: For an uploaded tensor: what `with_torch` has to restore, besides its values.
    cdef public object _form

    cpdef ArrayBase _with(self, View view)


cpdef ArrayBase packed_array(
    object kind, DeviceState state, Allocation allocation, tuple shape, cnp.dtype dtype, int device
)
cpdef View view_of(RuntimeBase runtime, str call, label, value, int mode)
cpdef View view_of_host(RuntimeBase runtime, cnp.ndarray array)
cpdef object make_capsule(View view, owner, int kind, int index, bint versioned, bint readonly)
cdef bint is_exported(RuntimeBase runtime, View view) except -1
