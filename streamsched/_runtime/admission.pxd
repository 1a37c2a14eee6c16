from streamsched._engine.core cimport CStep
from streamsched._engine.engine cimport Engine
from streamsched._engine.future cimport Future, Members, Payload
from streamsched._memory.blocks cimport BlockCache


cdef class DeviceState:
    cdef readonly Admission context
    cdef readonly int number
    cdef readonly object device
    cdef readonly BlockCache allocator


cdef class Collector(Members):
    cdef bint _open, _children
    cdef unsigned long _thread
    cdef object _owner, _current

    cpdef bint is_mine(self) except -1


cdef class Scope:
    cdef readonly DeviceState state
    cdef readonly int stream
    cdef readonly unsigned char priority
    cdef readonly tuple groups
    cdef readonly bint chosen
    cdef Collector _capture

    cdef tuple collecting(self)
    cdef Collector capturing(self)


cdef class Admission:
    cdef object __weakref__
    cdef readonly Engine engine
    cdef readonly bint check
    cdef public bint closed
    cdef readonly object scopes
    cdef public Py_ssize_t symbols
    #: Their `Residence`, once there has been one.
    cdef public object mirrors
    cdef object _task_type
    cdef Py_ssize_t _max_pending

    cdef Scope current(self)
    cpdef Scope admit(self, str live_call=*)
    cpdef int require_usable(self) except -1
    cpdef int refuse_function(self) except -1
    cdef Future start(
        self, str name, CStep* steps, size_t count, Payload payload, Scope scope, tuple after
    )
