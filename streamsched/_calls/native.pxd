from streamsched._engine.native cimport Future
from streamsched._runtime.native cimport Planner, RuntimeBase, Scope


cdef class Launchable:
    cdef Future launch(self, Scope scope, tuple arguments, kwargs, tuple after, name)


cdef class Replayable:
    cdef object __weakref__
    cdef readonly RuntimeBase _runtime

    cdef Future replay(self, Scope scope, values, tuple after, str name)


cpdef Future submit_call(
    Planner planner, tuple arguments, Scope scope, str name, tuple after
)
cpdef str name_of(name, str default)
cpdef bytes bytes_of(Scope scope, str call, label, array)
