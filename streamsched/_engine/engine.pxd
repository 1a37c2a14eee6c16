from streamsched._engine.books cimport Books
from streamsched._engine.core cimport CStep
from streamsched._engine.future cimport Future, Waiter


cdef class Engine(Books):
    cdef readonly object backend
    cdef readonly object workers
    cdef double _origin
    cdef Future _relief

    cdef int start(self, Future future, CStep* steps, size_t count, tuple after) except -1
    cdef int flush(self) except -1
    cdef bint watch(self, Future future, Waiter waiter) except -1
    cdef int unwatch(self, Future future, Waiter waiter) except -1
    cdef bint is_quiet(self) except -1
    cpdef bint poll(self) except -1
    cpdef object outcome(self, Future future)
