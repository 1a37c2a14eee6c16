from libc.stdint cimport int64_t, uint32_t

from streamsched._engine.native cimport Payload, Row
from streamsched._runtime.native cimport Planner, RuntimeBase, Scope


cdef enum:
    #: The place of a kernel's first argument among those that a launcher plans.
    _FIRST = 6


cdef class Launcher(Planner):
    cdef readonly RuntimeBase runtime
    cdef readonly str name
    cdef readonly object module
    cdef Payload _payload
    cdef list _rules
    cdef list _targets
    cdef size_t _size
    cdef uint32_t _kind
    cdef bint _strided

    cdef object _bind(self, Row row, Scope scope, tuple arguments)
    cdef object _draft(self, Row row, object target, tuple arguments)


cdef class KernelBase:
    cdef object __weakref__
    cdef readonly Launcher _launcher


cdef bint pack(char code, object value, void* out) except -1
