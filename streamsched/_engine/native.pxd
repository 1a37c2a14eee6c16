from libc.stdint cimport uint64_t
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from streamsched._backends.native cimport Driver, Status
from streamsched._engine.core cimport (
    CEngine,
    CProgram,
    CRegionSet,
    CStep,
    Job,
    Notice,
    Priority,
    Steps,
    Ticket,
    Waker,
)
from streamsched._plan cimport CAccess, CTracker, Place, Ref


cdef class Access
cdef class Completions
cdef class Engine
cdef class Future
cdef class Row


cdef class Failure:
    cdef readonly str name
    cdef readonly bint withdrawn
    cdef public bint seen
    cdef bint claimed
    cdef public object traceback
    cdef object _error, _make, _summary


cdef class Failures:
    cdef Completions _engine
    cdef dict _unseen
    cdef object poisons, _unlogged, _logging

    cpdef object see(self, Failure failure)
    cdef int add(self, Failure failure) except -1
    cdef int note(self, Future future) except -1
    cdef int forget(self, Failure failure) except -1
    cdef int log(self, Failure failure, str reason) except -1


cdef class Payload:
    cdef readonly Py_ssize_t nbytes
    cdef object _first
    cdef list _others
    cdef dict _functions
    #: The user's function with its arguments, or a promise's owner.
    cdef readonly object call

    cdef int add(self, object thing) except -1
    cdef int set_function(self, size_t index, object function) except -1
    cdef object run(self, size_t index, int stream)
    cdef int skip(self, list trash) except -1
    cdef int end(self, Future future) except -1


cdef class Waiter:
    cdef shared_ptr[Waker] waker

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
    cdef readonly object _runtime
    cdef readonly Payload _payload
    cdef readonly Failure _failure
    cdef object value
    cdef tuple groups
    cdef dict waiters
    cdef unsigned short claims
    cdef unsigned char finished, counted, at_fault, abandoned
    cdef short device


cdef class Tracker:
    cdef Ref[CTracker] native

    cpdef Access token(self, thing, bint exclusive)


cdef class Access:
    cdef CAccess native
    cdef readonly object owner


cdef class RegionSet:
    cdef CRegionSet native
    cdef dict _items

    cdef list at(self, Place* place)
    cdef bint meets(self, Row row) except -1


cdef class Program:
    cdef CProgram native
    cdef object _held


cdef class Row:
    cdef Steps native
    cdef Driver driver
    cdef Payload payload
    cdef dict _drafts
    cdef object _lane
    cdef bint _is_open, _owns_payload
    cdef readonly str name
    #: The futures that it follows, and its result unless a function returns one.
    cdef public tuple after
    cdef public object value
    #: If it is watched: the arrays that `check=True` looks at, what else a graph has to keep alive,
    #: and steps that `check=True` puts first.
    cdef readonly list operands, kept, guards
    #: The arrays that stand in for mirrors, which a function must not let out.
    cdef public list lent
    #: Whether its steps will run many times, and so can have no staging slot.
    cdef public bint reusable
    cdef readonly bint submitted

    cdef CStep* step(self) except NULL
    cdef void end_step(self) noexcept
    cdef int touch_place(self, Ref[Place]& place, int mode, object owner) except -1
    cdef int touch_both(self, Ref[Place]& place, int mode, object owner) except -1
    cdef int keep(self, object thing) except -1
    cdef int borrow(self, Py_ssize_t nbytes) except -1
    cdef Payload _own_payload(self)
    cdef int _keep_owner(self, Ref[Place]& place, int mode, object owner) except -1
    cpdef int add(self, object draft) except -1
    cdef int add_call(self, object call, object lane) except -1
    cdef int enqueue(self, object stream) except -1
    cdef int start_from(self, Row stored) except -1
    cdef uint64_t copied_bytes(self) noexcept
    cdef dict _owners(self)


cdef class Streams:
    cdef Engine _engine
    cdef CEngine* _native


cdef class Threads:
    cdef Engine _engine
    cdef CEngine* _native
    cdef readonly object workers


cdef class Tracing:
    cdef Engine _engine
    cdef double _origin
    cdef readonly bint is_active


cdef class Completions:
    cdef shared_ptr[CEngine] native
    cdef readonly Driver driver
    cdef readonly Failures failures
    cdef readonly Threads threads
    cdef readonly Py_ssize_t submitted, completed, failed, cancelled, pending, held_bytes
    cdef readonly Failure fault
    cdef readonly bint forked
    cdef public object on_change
    #: Whether the native engine's lock will never be free again.
    cdef bint _detached
    cdef void* _first
    cdef void* _last
    cdef list _remains
    cdef dict _causes
    cdef dict _raised
    cdef list _expired
    cdef list _trash
    cdef object _chores, _interrupt
    cdef object _spans
    cdef vector[Notice] _notices

    cdef int hold(self, Future future) except -1
    cdef int deliver(self) except -1
    cdef int _do(self, object chore) except -1
    cdef int _absorb(self) except -1
    cdef int _note(self, Notice& notice) except -1
    cdef int _finish(self, Future future) except -1
    cdef int _release(self, Future future, uint64_t cause) except -1
    cdef int _note_fault(self, Status status) except -1
    cdef int _end_all(self, Failure failure) except -1
    cdef list _held(self)
    cdef int _run(self, Job& job) except -1


cdef class Engine(Completions):
    cdef readonly object backend
    cdef readonly Streams streams
    cdef readonly Tracing tracing
    cdef Future _next
    #: How many waiters are polling it, and how many threads are in `bound`.
    cdef Py_ssize_t spinners, _callers
    cdef bint _refuses_calls

    cdef int start(self, Future future, Row row) except -1
    cpdef int extend(self, Future future, Row row) except -1
    cdef int expire(self) except -1
    cdef bint watch(self, Future future, Waiter waiter) except -1
    cdef int unwatch(self, Future future, Waiter waiter) except -1
    cdef bint is_quiet(self) except -1
    cpdef bint poll(self) except -1
    cpdef object outcome(self, Future future)


cdef Future future_of(Ticket* ticket)
cdef Access new_access(Ref[Place]& place, int mode, object owner)
cdef Tracker tracker_of(Ref[CTracker]& native)
cdef Row new_row(Driver driver, str name)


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
