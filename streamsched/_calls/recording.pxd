from libcpp.vector cimport vector

from streamsched._engine.core cimport CStep
from streamsched._engine.future cimport Payload
from streamsched._engine.row cimport Row
from streamsched._runtime.admission cimport Admission


cdef class Recording:
    cdef object __weakref__
    cdef readonly Admission _context
    #: Whether it names host arrays, which mirrors may be caching.
    cdef public bint _borrows
    #: The steps of every replay, and where values go in them. `None` if each has to be planned.
    cdef Row _row
    cdef tuple _inlets
    #: `Admission.symbols` when the row was made. A newly named global changes what a graph uses.
    cdef Py_ssize_t _symbols

    cdef bint is_stored(self) except -1
    cdef Payload bind(self, dict values, vector[CStep]& steps)
