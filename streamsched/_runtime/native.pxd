from streamsched._engine.native cimport Engine, Future, Members, RegionSet, Row, Tracker
from streamsched._memory.native cimport BlockCache, CopierBase


cdef class RuntimeBase


cdef class DeviceState:
    cdef readonly RuntimeBase runtime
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
    cdef Scope _successor

    cdef tuple collecting(self)
    cdef Collector capturing(self)


cdef class Planner:
    cpdef plan(self, Row row, Scope scope, tuple arguments)


cdef class _Epoch:
    cdef object __weakref__
    cdef _Epoch next


cdef class RuntimeBase:
    cdef object __weakref__
    cdef readonly Engine engine
    cdef readonly bint check
    cdef public bint closed
    cdef readonly object scopes
    cdef public object ending
    cdef public CopierBase copier
    #: By address, for the host's memory and other libraries'. They share one address space.
    cdef public Tracker address_tracker
    #: Has a token for each object that a task uses.
    cdef public Tracker objects
    #: Where a device's memory is the host's: tells a NumPy array that is an export of ours.
    cdef public RegionSet own_addresses
    #: How often a global has been named, which changes what stored graphs use.
    cdef public Py_ssize_t symbols
    #: The stages of stages.py, and the memory for which the first two have anything to do.
    cdef public object mirrors, external, add_checks
    cdef readonly RegionSet mirrored
    cdef public RegionSet exported
    cdef _Epoch _epoch
    cdef object _task_type
    cdef Py_ssize_t _max_pending, _functions

    cdef Scope current(self)
    cdef Scope _admit(self, str live_call=*)
    cdef int _require_usable(self) except -1
    cdef int _refuse_function(self) except -1
    cdef Row _row(self, str name)
    cdef Future _submit(self, Row row, Scope scope)
    cdef Future _start(self, Row row, Scope scope)
