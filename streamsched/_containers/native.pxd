from streamsched._engine.native cimport Future, Row
from streamsched._memory.native cimport View
from streamsched._runtime.native cimport DeviceState, RuntimeBase, Scope


cdef class Declared:
    cdef readonly object value
    cdef readonly int mode


cdef class Spot:
    cdef readonly str root
    #: That of the innermost `read` or `overwrite` around it.
    cdef readonly object mode
    #: Whether it is inside a mapping or a dataclass.
    cdef readonly bint loose
    #: Where its container is, and its key or attribute there.
    cdef Spot parent
    cdef object key
    cdef bint is_attribute


cdef class Converter:
    cdef object convert(self, object leaf, Spot spot)
    cpdef bint takes_whole(self, object container) except -1


cdef class Arguments(Converter):
    cdef readonly RuntimeBase runtime
    cdef readonly Row row
    cdef readonly str call
    #: The devices that the task has to run on, and one that it had better.
    cdef DeviceState home, rival
    cdef public DeviceState hint
    cdef bint _in_uses, _in_result
    #: Only a function takes other libraries' arrays. It then has their loans, and for each a
    #: library and a device whose current stream it must follow.
    cdef bint is_function
    cdef object loans
    cdef set sources
    #: The unfinished tasks, each with whether its result may be changed.
    cdef list tasks

    cpdef View add(self, array, label, mode)
    cdef int _add_view(self, View view, int mode, label, keeper) except -1
    cdef int _add_object(self, thing, mode) except -1
    cdef bint _add_foreign(self, leaf, Spot spot) except -1
    cdef object _add_task(self, Future task, Spot spot)
    cpdef int add_uses(self, uses) except -1
    cpdef int require(self, DeviceState state) except -1
    cpdef DeviceState state(self, Scope scope)


cpdef bint is_container(value, bint deep=*) except -1
cpdef bint enters(convert, value, bint deep) except -1
cpdef object transform(value, convert, str label=*, mode=*, bint deep=*, bint fresh=*)
cpdef list leaves(arguments)
cdef Arguments new_arguments(RuntimeBase runtime, Row row, str call)
