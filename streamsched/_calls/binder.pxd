from libc.stdint cimport int64_t, uint32_t

from streamsched._engine.core cimport CStep
from streamsched._engine.future cimport Payload
from streamsched._memory.view cimport View
from streamsched._runtime.admission cimport Admission, DeviceState


cdef class Declared:
    cdef readonly object value
    cdef readonly int mode


cdef class Loan(Payload):
    cdef object keep
    cdef list accesses

    cdef int borrow(self, View view, int mode) except -1


cdef class Launcher(Payload):
    cdef readonly Admission context
    cdef readonly str name
    cdef readonly object module
    #: Each parameter, with its label.
    cdef readonly tuple slots
    cdef list _rules
    cdef list _targets
    cdef size_t _size
    cdef uint32_t _kind

    cdef Payload bind(
        self, tuple args, grid, block, shared, DeviceState state, CStep& step, bint resolved
    )


cdef class KernelBase:
    cdef object __weakref__
    cdef readonly Launcher _launcher


cdef bint pack(char code, object value, void* out) except -1
