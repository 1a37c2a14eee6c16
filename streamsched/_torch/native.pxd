from streamsched._engine.native cimport Tracker
from streamsched._memory.native cimport View


cdef View ordinary_view(object value, Tracker tracker, int device, int index)
