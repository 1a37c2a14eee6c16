from libcpp.vector cimport vector

from streamsched._backends.native cimport Driver
from streamsched._engine.core cimport CProgram, CStep
from streamsched._engine.future cimport Payload
from streamsched._plan cimport CAccess, CTracker, Place, Ref


cdef class Tracker:
    cdef Ref[CTracker] native


cdef class Access:
    cdef CAccess native
    cdef readonly object owner


cdef class Program:
    cdef CProgram native
    cdef object _held


cdef class Row(Payload):
    cdef vector[CStep] steps
    cdef list _functions
    cdef list _held
    cdef list _kept
    cdef list _borrowed
    cdef bint _reusable


cdef Access new_access(Ref[Place]& place, int mode, object owner)
cdef Tracker tracker_of(Ref[CTracker]& native)
