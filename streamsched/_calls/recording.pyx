# cython: boundscheck=False, wraparound=False
"""Puts the usual values into a graph's stored steps. `Graph` does the rest, or says why not."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from streamsched._arrays.base cimport ArrayBase
from streamsched._backends.native cimport as_launch
from streamsched._calls.binder cimport Loan, pack
from streamsched._memory.view cimport View
from streamsched._plan cimport Accesses, add_access, excludes, writes


cdef struct Site:
    size_t step, command, offset
    char code


@cython.final
cdef class Inlet:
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


cdef class Recording:
    """A graph, as far as `replay` cares."""

    def __init__(self, Admission context not None):
        self._context, self._symbols = context, -1

    cdef bint is_stored(self) except -1:
        if self._symbols != self._context.symbols:
            steps, self._inlets = self._stored()
            self._row = Row(self._context.engine.driver, steps, reusable=True) if steps else None
            self._symbols = self._context.symbols
        return self._row is not None and not (self._borrows and self._context.mirrors is not None)

    cdef Payload bind(self, dict values, vector[CStep]& steps):
        """Make the steps of one replay. Return `None` for a value that takes more care."""
        cdef Inlet inlet
        cdef Loan loan = None
        cdef PyObject* given
        cdef Py_ssize_t used = 0
        cdef View view
        cdef Site site
        steps = self._row.steps
        for inlet in self._inlets:
            given = PyDict_GetItemWithError(values, inlet.parameter)
            used += given != NULL
            if inlet.default is None:
                for site in inlet.sites:
                    if given and not pack(site.code, <object>given, _at(steps, site)):
                        return None
                continue
            value = <object>given if given else inlet.default
            if not inlet.takes(value):
                return None
            view = (<ArrayBase>value)._view
            if _is_aliased(steps[0].accesses, view, inlet.mode):
                return None
            for site in inlet.sites:
                memcpy(_at(steps, site), &view.address, 8)
            for mode in inlet.modes:
                add_access(steps.front().accesses, view.place, mode)
                if steps.size() > 1:
                    add_access(steps.back().accesses, view.place, mode)
            if view.owner is not None:
                if steps.size() > 1:  # Host steps need the row as their payload.
                    return None
                if loan is None:
                    loan = Loan.__new__(Loan)
                    loan.keep, loan.accesses = self._row, self._row.borrowed()
                loan.borrow(view, inlet.mode)
        if used != len(values):
            return None
        return self._row if loan is None else loan


cdef inline void* _at(vector[CStep]& steps, Site site) noexcept:
    return as_launch(steps[site.step].commands[site.command]).parameters.begin() + site.offset


cdef bint _is_aliased(Accesses& others, View view, int mode) noexcept:
    """Whether the graph would need an edge that it was not built with."""
    cdef size_t at
    for at in range(others.size()):
        if (mode | others[at].mode) & excludes:
            if others[at].place.get().overlaps(view.place.get()[0]):
                return True
    return False
