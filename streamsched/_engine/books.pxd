from libc.stdint cimport uint64_t
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from streamsched._backends.native cimport Driver, Status
from streamsched._engine.core cimport CEngine, Job, Notice, Priority
from streamsched._engine.future cimport Failure, Future, Ledger


cdef class Books:
    cdef shared_ptr[CEngine] native
    cdef readonly Driver driver
    cdef readonly Py_ssize_t submitted, completed, failed, cancelled, pending, held_bytes
    cdef readonly Failure fault
    cdef readonly bint forked
    cdef public object on_change
    cdef readonly object poisons
    cdef Ledger ledger
    cdef void* _first
    cdef void* _last
    cdef list _remains
    cdef dict _causes
    cdef dict _raised
    cdef list _expired
    cdef list _trash
    cdef object _chores
    cdef object _spans
    cdef vector[Notice] _notices

    cdef int hold(self, Future future) except -1
    cdef int deliver(self) except -1
    cdef int _absorb(self) except -1
    cdef int _note(self, Notice& notice) except -1
    cdef int _finish(self, Future future) except -1
    cdef int _release(self, Future future, uint64_t cause) except -1
    cdef int _note_fault(self, Status status) except -1
    cdef int _end_all(self, Failure failure) except -1
    cdef list _held(self)
    cdef Priority job_priority(self) noexcept
    cdef int _run(self, Job& job) except -1
