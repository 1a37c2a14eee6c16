# cython: boundscheck=False, wraparound=False
"""The calls that a program makes most, as a base class of `Scheduler`.

Each builds its one step itself when its arrays are packed and nothing captures or checks it.
Anything else goes to the function of the same name in `general`, or to `uploads` or `downloads`, as
does every error.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from streamsched._arrays.base cimport ArrayBase, packed_array
from streamsched._backends.native cimport CCopy, CFill, host_memory
from streamsched._calls.binder cimport KernelBase, Launcher, Loan, pack
from streamsched._engine.core cimport CStep, Blockers
from streamsched._engine.future cimport Future, Payload
from streamsched._engine.row cimport Row, Tracker, new_access
from streamsched._memory.blocks cimport Allocation, BlockCache, Slot, Slots, aligned
from streamsched._memory.view cimport View
from streamsched._plan cimport (
    CAccess,
    Place,
    Ref,
    Region,
    Route,
    add_access,
    excludes,
    max_weight,
    reads,
    writes,
)
from streamsched._runtime.admission cimport Admission, Scope

from .._arrays import Array, checked_dtype, dlpack
from .._runtime import futures_of
from . import downloads, general, uploads
from .sizes import Sizes

cnp.import_array()

cdef int _OVERWRITE = <int>writes | <int>excludes
#: Moving this much as a task ends takes less time than waking a worker.
cdef int64_t _SMALL = 32 << 10
#: Checked dtypes, by the names and classes that stand for them.
cdef dict _dtypes = {}


cdef class Recording:
    """A graph, as far as `replay` cares."""

    cdef object __weakref__
    cdef readonly Admission _context
    cdef Row _row
    #: `Admission.symbols` when the row was made. A newly named global changes what a graph uses.
    cdef Py_ssize_t _symbols

    def __init__(self, Admission context not None):
        self._context = context


cdef class Submitter:
    cdef readonly Admission _context
    cdef Slots _slots
    cdef BlockCache _pinned
    cdef Tracker _host
    cdef bint _copies_pageable
    #: Where a device's memory is the host's: tells a NumPy array that is an export of ours.
    cdef object _tracker_at

    def _attach(self, Admission context not None):
        runtime = context.runtime
        self._slots, self._pinned = runtime.copier.staging.slots, runtime.pinned
        self._host, self._copies_pageable = runtime.address_tracker, runtime.backend.copies_pageable
        if runtime.backend.dlpack_type == dlpack.CPU:
            self._tracker_at = runtime.addresses.tracker_at
        self._context = context

    def launch(
        self, kernel, *args, grid, block, shared_memory=0, cooperative=False, cluster=None,
        uses=None, after=None, name=None,
    ):
        """Run a kernel on the device of its arrays. `grid` counts blocks, and `block` threads."""
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit()
        cdef CStep step
        if not isinstance(kernel, KernelBase):
            raise TypeError(f"launch takes a Kernel from compile, not {type(kernel).__name__}")
        cdef Launcher launcher = (<KernelBase>kernel)._launcher
        if launcher is None or launcher.context is not context:
            raise ValueError(f"{kernel.name} belongs to another scheduler; compile it again")
        cdef Payload payload = None
        cdef bint usual = uses is None and cooperative is False and cluster is None
        if usual and _is_plain(context, scope, name) and context.engine.driver.is_native:
            payload = launcher.bind(args, grid, block, shared_memory, scope.state, step, False)
        if payload is None:
            sizes = Sizes(grid, block, shared_memory, cooperative, cluster)
            return general.launch(context, scope, launcher, args, sizes, uses, after, name)
        return _start(context, scope, launcher.name if name is None else name, step, payload, after)

    def copy(self, dst, src, *, after=None, name=None):
        """Copy between any two arrays of equal shape and dtype, or between two lists of them.

        Host arrays are borrowed until the task ends.
        """
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit()
        cdef CStep step
        cdef Loan loan = None
        if _is_plain(context, scope, name):
            loan = _plan_copy(self, dst, src, step)
        if loan is None:
            return general.copy(context, scope, dst, src, after, name)
        return _start(context, scope, "copy" if name is None else name, step, loan, after)

    def fill(self, dst, value, *, after=None, name=None):
        """Set every element of an array."""
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit()
        cdef View view = _packed(context, dst, _OVERWRITE)
        cdef CStep step
        if view is None or not _is_plain(context, scope, name) or not _plan_fill(view, value, step):
            return general.fill(context, scope, dst, value, after, name)
        cdef Loan loan = None
        if view.owner is not None:
            loan = Loan.__new__(Loan)
            loan.borrow(view, _OVERWRITE)
        return _start(context, scope, "fill" if name is None else name, step, loan, after)

    def to_host(self, array, *, after=None, name=None):
        """Download an array, or each one in a container or in a task's result, in one task."""
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit("to_host")
        cdef View view = _packed(context, array, reads)
        cdef Slot slot = None
        cdef Loan loan
        cdef CStep step
        cdef bint plain = view is not None and _is_plain(context, scope, name)
        if plain and view.nbytes <= _SMALL and not self._copies_pageable:
            slot = self._slots.take(view.nbytes)
        if slot is None and not (plain and self._copies_pageable):
            return downloads.to_host(context, scope, array, after, name)
        cdef cnp.ndarray result = _empty(view.shape, view.dtype)
        cdef void* target = cnp.PyArray_DATA(result)
        cdef Payload payload = slot
        if slot is None:
            payload = loan = Loan.__new__(Loan)
            loan.keep, loan.nbytes = (result, view.owner), view.nbytes
        else:
            slot.target, slot.keep, target = target, view.owner, <void*>slot.block.address
        _describe_copy(step, <uint64_t>target, host_memory, view.address, view.device, view.nbytes)
        add_access(step.accesses, view.place, reads)
        name = "to_host" if name is None else name
        return _start(context, scope, name, step, payload, after, result)

    def to_device(self, host):
        """Return a new array, with the upload of a snapshot of `host` submitted.

        A mapping or a dataclass comes back with each of its arrays uploaded. The snapshot is taken
        on this thread, so for big inputs prefer `empty` and `copy`.
        """
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit("to_device")
        if _is_packed_numpy(host):
            result = self.empty(host.shape, (<cnp.ndarray>host).descr)
            placed = [(result, host, "the array")]
        else:
            result, placed = uploads.place_all(self.empty, host)
        if placed and (context.check or not _snapshot(self, scope, placed)):
            uploads.snapshot(context, scope, placed)
        return result

    def empty(self, shape, dtype):
        """Return an uninitialised array on the current device."""
        cdef Admission context = _opened(self)
        context.require_usable()
        cdef Scope scope = context.current()
        cdef cnp.dtype element = _element(dtype)
        cdef tuple lengths = <tuple>shape if type(shape) is tuple else (shape,)
        cdef double nbytes = element.itemsize
        for length in lengths:
            nbytes *= <double>length if type(length) is int and 0 < length < 1 << 52 else 0
        if 0 < nbytes < 1 << 52 and not context.check:
            array = _from_cache(scope, lengths, element, <uint64_t>nbytes)
            if array is not None:
                return array
        return general.empty(scope, shape, element)

    def replay(self, graph, *, after=None, name=None):
        """Run a captured graph as one task."""
        cdef Admission context = _opened(self)
        cdef Scope scope = context.admit("replay")
        cdef CStep step
        if not isinstance(graph, Recording):
            raise TypeError(f"replay takes a Graph from capture, not {type(graph).__name__}")
        cdef Recording recording = <Recording>graph
        if recording._context is not context:
            raise ValueError("the graph belongs to another scheduler")
        if not _is_plain(context, scope, name):
            return general.replay(context, scope, graph._steps(), after, name)
        if recording._row is None or recording._symbols != context.symbols:
            recording._row = Row(context.engine.driver, graph._steps(), reusable=True)
            recording._symbols = context.symbols
        name = "replay" if name is None else name
        if recording._row.steps.size() > 1:
            return context.submit(name, recording._row, scope, futures_of(context, after), None)
        step = recording._row.steps[0]
        return _start(context, scope, name, step, recording._row, after)


cdef inline Admission _opened(Submitter submitter):
    return submitter._open() if submitter._context is None else submitter._context


cdef inline bint _is_plain(Admission context, Scope scope, object name) except -1:
    return not context.check and (name is None or type(name) is str) and scope.capturing() is None


cdef Future _start(
    Admission context, Scope scope, str name, CStep& step, Payload payload, after, value=None
):
    cdef tuple earlier = None if after is None else futures_of(context, after)
    cdef Future task = context.start(name, &step, 1, payload, scope, earlier)
    task.value = value
    context.engine.deliver()
    return task


cdef View _packed(Admission context, object array, int mode):
    """Return the view of one of a scheduler's arrays, if it is packed and in device memory."""
    if not isinstance(array, ArrayBase):
        return None
    cdef ArrayBase own = <ArrayBase>array
    cdef View view = own._view
    if own._state.context is not context or (own._readonly and mode & writes):
        return None
    return view if view.contiguous and view.nbytes and view.device != host_memory else None


cdef bint _is_packed_numpy(object array) except -1:
    return (
        type(array) is cnp.ndarray
        and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>array)
        and cnp.PyArray_ISNUMBER(<cnp.ndarray>array)
        and cnp.PyArray_NBYTES(<cnp.ndarray>array) > 0
    )


cdef Ref[Place] _place_of(Submitter submitter, cnp.ndarray array) except *:
    cdef Region region = Region(<int64_t>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))
    tracker_at = submitter._tracker_at
    cdef Tracker own = None if tracker_at is None else tracker_at(region.start)
    return Ref[Place](new Place((submitter._host if own is None else own).native, region))


cdef bint _is_settled(Submitter submitter, cnp.ndarray array) except -1:
    """Whether no task has yet to write a host array, or has failed to."""
    cdef CAccess access
    access.place = _place_of(submitter, array)
    cdef Blockers found = submitter._context.engine.native.get().blockers(access)
    return found.tasks.empty() and not found.poison.get()


cdef bint _snapshot(Submitter submitter, Scope scope, list placed) except -1:
    """Upload packed arrays through one slot, as one task, if they fit."""
    cdef CStep step
    cdef View view
    cdef uint64_t nbytes = 0
    for array, source, _ in placed:
        view = _packed(submitter._context, array, _OVERWRITE)
        if view is None or not _is_packed_numpy(source) or not _is_settled(submitter, source):
            return False
        nbytes += aligned(view.nbytes)
    cdef Slot slot = submitter._slots.take(nbytes) if len(placed) <= max_weight else None
    if slot is None:
        return False
    cdef uint64_t staged = slot.block.address
    for array, source, _ in placed:
        view = (<ArrayBase>array)._view
        memcpy(<void*>staged, cnp.PyArray_DATA(<cnp.ndarray>source), view.nbytes)
        _describe_copy(step, view.address, view.device, staged, host_memory, view.nbytes)
        add_access(step.accesses, view.place, _OVERWRITE)
        staged += aligned(view.nbytes)
    _start(submitter._context, scope, "to_device", step, slot, None)
    return True


cdef ArrayBase _from_cache(Scope scope, tuple shape, cnp.dtype dtype, uint64_t nbytes):
    cdef Allocation allocation = scope.state.allocator.take(nbytes, nbytes)
    if allocation is None:
        return None
    return packed_array(Array, scope.state, allocation, shape, dtype, scope.state.number)


cdef cnp.dtype _element(object dtype):
    if isinstance(dtype, cnp.dtype) and cnp.PyDataType_ISNUMBER(<cnp.dtype>dtype):
        return <cnp.dtype>dtype
    if type(dtype) is not str and type(dtype) is not type:
        return checked_dtype(dtype)
    element = _dtypes.get(dtype)
    if element is None:
        element = checked_dtype(dtype)
        if element.isbuiltin == 1:
            _dtypes[dtype] = element
    return element


cdef cnp.ndarray _empty(tuple shape, cnp.dtype dtype):
    cdef cnp.npy_intp length
    cdef bint builtin = cnp.PyDataType_ISNUMBER(dtype) and cnp.PyArray_ISNBO(dtype.byteorder)
    if len(shape) != 1 or not builtin:
        return np.empty(shape, dtype)
    length = shape[0]
    return cnp.PyArray_EMPTY(1, &length, dtype.type_num, 0)


cdef int _describe_copy(
    CStep& step, uint64_t dst, int dst_device, uint64_t src, int src_device, uint64_t nbytes
) except -1:
    step.commands.resize(step.weight + 1)
    cdef CCopy* copy = &step.commands[step.weight].make_copy()
    copy[0] = CCopy(dst, src, nbytes, 1, 0, 0, dst_device, src_device)
    step.device, step.weight = max(dst_device, src_device), step.weight + 1
    step.route = (
        Route.upload if src_device == host_memory
        else Route.download if dst_device == host_memory
        else Route.transfer
    )
    return 0


cdef Loan _plan_copy(Submitter submitter, object dst, object src, CStep& step):
    """Make a step of a copy that one command can do, or return `None`."""
    cdef View to = _packed(submitter._context, dst, _OVERWRITE)
    cdef View of = _packed(submitter._context, src, reads)
    cdef Loan loan = Loan.__new__(Loan)
    if to is not None and of is not None:
        if to.device != of.device or to.dtype is not of.dtype or to.shape != of.shape:
            return None
        if to.overlaps(of) or cnp.PyDataType_HASFIELDS(to.dtype):
            return None
        _describe_copy(step, to.address, to.device, of.address, of.device, to.nbytes)
    elif to is not None:
        if not _add_host_side(submitter, src, reads, to, step, loan):
            return None
    elif of is None or not _add_host_side(submitter, dst, _OVERWRITE, of, step, loan):
        return None
    if of is not None:
        _add_device_side(of, reads, step, loan)
    if to is not None:
        _add_device_side(to, _OVERWRITE, step, loan)
    return loan


cdef int _add_device_side(View view, int mode, CStep& step, Loan loan) except -1:
    add_access(step.accesses, view.place, mode)
    return 0 if view.owner is None else loan.borrow(view, mode)


cdef bint _add_host_side(
    Submitter submitter, object given, int mode, View other, CStep& step, Loan loan
) except -1:
    if not _is_packed_numpy(given):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>given
    cdef uint64_t address = <uint64_t>cnp.PyArray_DATA(array)
    if array.descr is not other.dtype or cnp.PyArray_NDIM(array) != len(other.shape):
        return False
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) != <cnp.npy_intp>other.shape[axis]:
            return False
    cdef uint64_t end = address + other.nbytes
    if not (submitter._copies_pageable or submitter._pinned.free_list.holds(address, end)):
        return False
    cdef Ref[Place] place = _place_of(submitter, array)
    if place.get().overlaps(other.place.get()[0]):
        return False
    if mode == reads:
        _describe_copy(step, other.address, other.device, address, host_memory, other.nbytes)
        loan.keep = array
    elif cnp.PyArray_ISWRITEABLE(array):
        _describe_copy(step, address, host_memory, other.address, other.device, other.nbytes)
        loan.accesses = [new_access(place, mode, array)]
    else:
        return False
    add_access(step.accesses, place, mode)
    loan.nbytes = other.nbytes
    return True


cdef bint _plan_fill(View view, object value, CStep& step) except -1:
    """Make a step of a fill that one command can do."""
    cdef uint32_t words[2]
    cdef cnp.dtype dtype = view.dtype
    cdef uint32_t size = min(dtype.itemsize, 4)
    words[0] = words[1] = 0
    if not cnp.PyArray_ISNBO(dtype.byteorder) or view.address & (size - 1):
        return False
    if not pack(_code_of(dtype), value, words) or (dtype.itemsize == 8 and words[0] != words[1]):
        return False
    step.commands.resize(1)
    cdef CFill* fill = &step.commands[0].make_fill()
    fill[0] = CFill(view.address, view.nbytes >> (size >> 1), words[0], size)
    step.device, step.weight = view.device, 1
    add_access(step.accesses, view.place, _OVERWRITE)
    return True


cdef char _code_of(cnp.dtype dtype) noexcept:
    """Return the `struct` module's code for a dtype, or 0."""
    cdef const char* integers = b" bh i   q"
    if dtype.type_num == cnp.NPY_FLOAT or dtype.type_num == cnp.NPY_DOUBLE:
        return dtype.type
    if cnp.PyDataType_ISINTEGER(dtype):
        return integers[dtype.itemsize] - (0 if cnp.PyDataType_ISSIGNED(dtype) else 0x20)
    return b"?" if dtype.type_num == cnp.NPY_BOOL else 0
