# cython: boundscheck=False, wraparound=False, binding=True
"""The calls that a program makes most, as a base class of `Scheduler`.

Each admits the call, and hands a planner with its arguments to `submit_call`.
"""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint64_t

from streamsched._arrays.native cimport ArrayBase, is_exported, make_capsule, packed_array, view_of
from streamsched._backends.native cimport host_memory
from streamsched._containers.native cimport (
    Converter,
    Declared,
    Spot,
    is_container,
    leaves,
    transform,
)
from streamsched._engine.native cimport Row
from streamsched._kernels.native cimport _FIRST, KernelBase
from streamsched._memory.native cimport Allocation, View
from streamsched._plan cimport excludes, reads, writes
from streamsched._torch.native cimport ordinary_view

import numpy as np

from .._arrays import Array, Placeholder, allocate, checked_dtype, checked_shape
from .._containers import read
from .._runtime import futures_of

cnp.import_array()

cdef int _OVERWRITE = <int>writes | <int>excludes
#: Checked dtypes, by the names and classes that stand for them.
cdef dict _dtypes = {}

include "copy.pxi"
include "fill.pxi"
include "upload.pxi"
include "function.pxi"
include "download.pxi"


cpdef Future submit_call(
    Planner planner, tuple arguments, Scope scope, str name, tuple after
):
    """Plan a call and submit it, unless a capture takes it or its mirrors need memory first."""
    cdef RuntimeBase runtime = scope.state.runtime
    if (capture := scope.capturing()) is not None:
        return capture.call(planner, arguments, scope, name, after)
    if runtime.mirrors is not None and not _are_plain(arguments):
        found = leaves(arguments)
        for leaf in found:
            if isinstance(leaf, Placeholder):
                return runtime.mirrors.call(planner, arguments, scope, name, after, found)
    cdef Row row = runtime._row(name)
    row.after = after
    planner.plan(row, scope, arguments)
    return runtime._submit(row, scope)


cdef bint _are_plain(tuple arguments) noexcept:
    for value in arguments:
        if not (value is None or isinstance(value, (int, float, ArrayBase, cnp.ndarray))):
            return False
    return True


cpdef str name_of(name, str default):
    if name is None:
        return default
    if not isinstance(name, str):
        raise TypeError(f"name= takes a string, not {type(name).__name__}")
    return name if type(name) is str else str.__str__(name)


cdef class Launchable:
    """Another library's function, as `launch` takes it."""

    cdef Future launch(self, Scope scope, tuple arguments, kwargs, tuple after, name):
        """`arguments` are as for a `Launcher`."""
        raise NotImplementedError


cdef class Replayable:
    """A graph, as `replay` takes it."""

    cdef Future replay(self, Scope scope, values, tuple after, str name):
        raise NotImplementedError


cdef class Submitter:
    """A subclass has `_open`, which attaches a runtime, and `_adopt`, for a `Launchable`."""

    cdef readonly RuntimeBase _runtime
    #: By the addresses of their functions, which they keep.
    cdef dict _adopted

    def _attach(self, RuntimeBase runtime not None):
        self._adopted, self._runtime = {}, runtime

    def launch(
        self, kernel, *args, grid, block=None, shared_memory=0, cooperative=False, cluster=None,
        kwargs=None, uses=None, after=None, name=None,
    ):
        """Run a kernel on the device of its arrays. `grid` counts blocks, and `block` threads.

        A Triton kernel takes no `block`, and has its `constexpr`s and options in `kwargs`.
        """
        cdef RuntimeBase runtime = _opened(self)
        cdef Scope scope = runtime._admit()
        cdef tuple arguments = PyTuple_New(_FIRST + len(args))
        cdef Py_ssize_t place
        _put(arguments, 0, grid)
        _put(arguments, 1, block)
        _put(arguments, 2, shared_memory)
        _put(arguments, 3, cooperative)
        _put(arguments, 4, cluster)
        _put(arguments, 5, uses)
        for place in range(len(args)):
            _put(arguments, _FIRST + place, args[place])
        if not isinstance(kernel, KernelBase):
            return _adopted(self, kernel).launch(
                scope, arguments, kwargs, _earlier(runtime, after), name
            )
        launcher = (<KernelBase>kernel)._launcher
        if launcher is None or launcher.runtime is not runtime:
            raise ValueError(f"{kernel.name} belongs to another scheduler; compile it again")
        if block is None:
            raise TypeError(f"{kernel.name}: launch needs block=, the threads in each block")
        if kwargs is not None:
            raise TypeError(f"{kernel.name}: only a Triton kernel takes kwargs=")
        title = name_of(name, launcher.name)
        return submit_call(launcher, arguments, scope, title, _earlier(runtime, after))

    def copy(self, dst, src, *, after=None, name=None):
        """Copy between any two arrays of equal shape and dtype, or two containers of them.

        Host arrays are borrowed until the task ends.
        """
        cdef RuntimeBase runtime = _opened(self)
        cdef Scope scope = runtime._admit()
        earlier = _earlier(runtime, after)
        return submit_call(_COPY, (dst, src), scope, name_of(name, "copy"), earlier)

    def fill(self, dst, value, *, after=None, name=None):
        """Set every element of an array."""
        cdef RuntimeBase runtime = _opened(self)
        cdef Scope scope = runtime._admit()
        earlier = _earlier(runtime, after)
        return submit_call(_FILL, (dst, value), scope, name_of(name, "fill"), earlier)

    def to_host(self, array, *, as_tensors=False, after=None, name=None):
        """Download an array, or each one in a container or in a task's result, in one task."""
        cdef RuntimeBase runtime = _opened(self)
        cdef Scope scope = runtime._admit("to_host")
        earlier, title = _earlier(runtime, after), name_of(name, "to_host")
        return _download(scope, array, as_tensors, title, earlier)

    def to_device(self, host, *, borrow=False):
        """Return a new array, with the upload of a snapshot of `host` submitted.

        A container comes back with each of its arrays uploaded. The snapshot is taken on this
        thread. With `borrow` there is none, and `host` must not change until the upload has ended.
        """
        return _upload(_opened(self)._admit("to_device"), host, borrow)

    def empty(self, shape, dtype):
        """Return an uninitialised array on the current device."""
        cdef RuntimeBase runtime = _opened(self)
        runtime._require_usable()
        return _empty(runtime.current(), shape, _element(dtype))

    def replay(self, graph, values=None, *, after=None, name=None):
        """Run a captured graph as one task, with `values` for some of its parameters."""
        cdef RuntimeBase runtime = _opened(self)
        cdef Scope scope = runtime._admit("replay")
        if not isinstance(graph, Replayable):
            raise TypeError(f"replay takes a Graph from capture, not {type(graph).__name__}")
        if (<Replayable>graph)._runtime is not runtime:
            raise ValueError("the graph belongs to another scheduler")
        earlier = _earlier(runtime, after)
        return (<Replayable>graph).replay(scope, values, earlier, name_of(name, "replay"))


cdef inline RuntimeBase _opened(Submitter submitter):
    return submitter._open() if submitter._runtime is None else submitter._runtime


cdef inline tuple _earlier(RuntimeBase runtime, after):
    return () if after is None else futures_of(runtime, after)


cdef inline void _put(tuple arguments, Py_ssize_t place, value) noexcept:
    Py_INCREF(value)
    PyTuple_SET_ITEM(arguments, place, value)


cdef inline Launchable _adopted(Submitter submitter, object kernel):
    key = <size_t><void*>kernel
    return submitter._adopted.get(key) or submitter._adopted.setdefault(
        key, submitter._adopt(kernel)
    )


cdef ArrayBase _empty(Scope scope, shape, cnp.dtype dtype, bint any_fit=False):
    cdef tuple lengths = <tuple>shape if type(shape) is tuple else (shape,)
    cdef double nbytes = dtype.itemsize
    cdef Allocation cached
    if (capture := scope.capturing()) is not None:
        return capture.empty(scope.state, checked_shape(shape, dtype), dtype)
    for length in lengths:
        nbytes *= <double>length if type(length) is int and 0 < length < 1 << 52 else 0
    if 0 < nbytes < 1 << 52 and not scope.state.runtime.check:
        cached = scope.state.allocator._take(<uint64_t>nbytes, <uint64_t>nbytes, any_fit)
        if cached is not None:
            return packed_array(Array, scope.state, cached, lengths, dtype, scope.state.number)
    return allocate(scope.state, checked_shape(shape, dtype), dtype)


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
