from libc.stdint cimport uint64_t
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from streamsched._engine.core cimport Bell, Ticket


cdef class Failure:
    cdef readonly str name
    cdef readonly bint withdrawn
    cdef public bint seen
    cdef bint claimed
    cdef public object traceback
    cdef object _error, _make, _summary


cdef class Ledger:
    cdef dict _unseen
    cdef object _chores, _unlogged, _logging

    cdef int add(self, Failure failure) except -1
    cdef int note(self, Future future, bint fatal) except -1
    cdef int see(self, Failure failure) except -1
    cdef int log(self, Failure failure, str reason) except -1
    cdef list take(self)


cdef class Payload:
    cdef readonly Py_ssize_t nbytes

    cdef object run(self, size_t index, int stream)
    cdef int skip(self, list trash) except -1
    cdef int end(self, Future future) except -1


cdef class Waiter:
    cdef shared_ptr[Bell] bell

    cdef int wake(self, object chores) except -1


cdef struct Member:
    uint64_t number
    #: Null once it has finished. Until then the engine keeps it.
    void* future


cdef class Members:
    cdef readonly Py_ssize_t count
    cdef vector[Member] _members
    cdef size_t _unfinished, _next
    cdef list _failed

    cdef int add(self, Future future) except -1
    cdef int finish(self, Future future) except -1


cdef class Future:
    cdef object __weakref__
    cdef Ticket ticket
    #: Its neighbours among the futures that the engine holds.
    cdef void* before
    cdef void* next
    cdef readonly str _name
    cdef readonly object _context
    cdef readonly Payload _payload
    cdef readonly Failure _failure
    cdef object value
    cdef tuple groups
    cdef dict waiters
    cdef unsigned short claims
    cdef unsigned char finished, counted, at_fault, abandoned
    cdef short device


cdef Future future_of(Ticket* ticket)
cdef Failure new_failure(str name, object error, object make, bint withdrawn)


cdef extern from *:
    """
    static inline PyObject* streamsched_instantiate(PyObject* kind) {
        static PyObject* const no_arguments = PyTuple_New(0);
        PyTypeObject* type = reinterpret_cast<PyTypeObject*>(kind);
        return type->tp_new(type, no_arguments, nullptr);
    }
    """
    # `kind.__new__(kind)`, for a Python subclass of a native class, at a third of the cost.
    object instantiate "streamsched_instantiate"(object kind)
