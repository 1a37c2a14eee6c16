# cython: boundscheck=False, wraparound=False
"""Puts the usual values into a graph's stored steps. `Graph` does the rest, or says why not."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from streamsched._arrays.native cimport ArrayBase
from streamsched._backends.native cimport as_launch
from streamsched._calls.native cimport Replayable
from streamsched._engine.native cimport Future, Row
from streamsched._kernels.native cimport pack
from streamsched._memory.native cimport View
from streamsched._plan cimport Accesses, excludes, writes
from streamsched._runtime.native cimport RuntimeBase, Scope

include "plan.pxi"

cdef dict _NO_VALUES = {}


cdef struct Site:
    size_t step, command, offset
    char code


@cython.final
cdef class Binding:
    """Where a parameter goes: each site is a step, a command, an offset and a `struct` code."""

    cdef object parameter
    cdef vector[Site] sites
    #: For an array: its default, how the graph uses it, and the alignment that kernels need.
    cdef ArrayBase default
    cdef vector[uint8_t] modes
    cdef int mode
    cdef int64_t alignment

    def __init__(self, parameter, sites, modes, int64_t alignment):
        self.parameter, self.modes, self.alignment = parameter, modes, alignment
        for step, command, offset, code in sites:
            self.sites.push_back(Site(step, command, offset, code))
        for mode in modes:
            self.mode |= mode
        if isinstance(parameter.default, ArrayBase):
            self.default = parameter.default

    cdef bint takes(self, object value) except -1:
        if not isinstance(value, ArrayBase):
            return False
        cdef ArrayBase array = <ArrayBase>value
        cdef View view = array._view, usual = self.default._view
        return (
            array._state is self.default._state
            and view.device == usual.device
            and view.dtype is usual.dtype
            and view.contiguous
            and usual.contiguous
            and view.nbytes > 0
            and view.shape == usual.shape
            and not view.address & (self.alignment - 1)
            and not (array._readonly and self.mode & writes)
        )


cdef class Recording(Replayable):
    """A subclass has `_stored`, which returns a row and its bindings, and `_replay`."""

    #: The steps of every replay, and where values go in them. `None` if each has to be planned.
    cdef Row _row
    cdef tuple _bindings
    #: `Runtime.symbols` when the row was made.
    cdef Py_ssize_t _symbols

    def __init__(self, RuntimeBase runtime not None):
        self._runtime, self._symbols = runtime, -1

    cdef Future replay(self, Scope scope, values, tuple after, str name):
        cdef RuntimeBase runtime = self._runtime
        cdef Row row
        if self._symbols != runtime.symbols:
            self._row, self._bindings = self._stored()
            self._symbols = runtime.symbols
        if self._row is not None and not runtime.check and (values is None or type(values) is dict):
            row = runtime._row(name)
            row.after = after
            row.start_from(self._row)
            if self._bind(row, values or _NO_VALUES):
                return runtime._submit(row, scope)
        return self._replay(scope, values, after, name)

    cdef bint _bind(self, Row row, dict values) except -1:
        """False for a value that takes more care."""
        cdef Binding binding
        cdef PyObject* given
        cdef Py_ssize_t used = 0
        cdef View view
        cdef Site site
        for binding in self._bindings:
            given = PyDict_GetItemWithError(values, binding.parameter)
            used += given != NULL
            if binding.default is None:
                for site in binding.sites:
                    if given and not pack(site.code, <object>given, _at(row, site)):
                        return False
                continue
            value = <object>given if given else binding.default
            if not binding.takes(value):
                return False
            view = (<ArrayBase>value)._view
            if _is_aliased(row.native[0].accesses, view, binding.mode):
                return False
            for site in binding.sites:
                memcpy(_at(row, site), &view.address, 8)
            for mode in binding.modes:
                row.touch_both(view.place, mode, view.owner)
        return used == len(values)


cdef inline void* _at(Row row, Site site) noexcept:
    return as_launch(row.native[site.step].commands[site.command]).parameters.begin() + site.offset


cdef bint _is_aliased(Accesses& others, View view, int mode) noexcept:
    """Whether the graph would need an edge that it was not built with."""
    cdef size_t at
    for at in range(others.size()):
        if (mode | others[at].mode) & excludes:
            if others[at].place.get().overlaps(view.place.get()[0]):
                return True
    return False
