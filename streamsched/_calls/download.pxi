# Plans `to_host`.

from .._arrays import not_an_array
from .._engine import Step, Work
from . import downloads


@cython.final
cdef class Downloads(Converter):
    """A value with a new NumPy array in place of each device array, and what will fill those."""

    cdef RuntimeBase runtime
    cdef str name
    cdef readonly object result
    #: Each new array, with the view that it is to hold.
    cdef readonly list pairs
    #: The ends of the work that other libraries have queued on their arrays.
    cdef readonly tuple producers
    #: By identity, so that an array that is there twice stays one.
    cdef dict known

    def __init__(self, RuntimeBase runtime not None, str name, value, str label):
        self.find(runtime, name, value, label)

    cdef int find(self, RuntimeBase runtime, str name, value, str label) except -1:
        self.runtime, self.name, self.pairs, self.producers = runtime, name, [], ()
        self.known = None if isinstance(value, ArrayBase) else {}
        self.result = transform(value, self, label, None, True, True)
        return 0

    cdef object convert(self, object leaf, Spot spot):
        cdef View view
        if self.known is not None and (seen := self.known.get(<size_t><void*>leaf)) is not None:
            return (<tuple>seen)[1]
        if isinstance(leaf, ArrayBase):
            view = view_of(self.runtime, self.name, spot, leaf, reads)
        else:
            view, producers = downloads.source_of(self.runtime, self.name, leaf, spot)
            self.producers += producers
            if view is None:
                return leaf
        result = _new_ndarray(view.shape, view.dtype)
        self.pairs.append((result, view))
        if self.known is not None:
            self.known[<size_t><void*>leaf] = leaf, result
        return result


@cython.final
cdef class _Download(Planner):
    cdef bint of_result

    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef RuntimeBase runtime = scope.state.runtime
        cdef Downloads found = Downloads.__new__(Downloads)
        cdef list others = []
        what = arguments[0]
        label = "the result" if self.of_result else _label_of(row.name, what)
        found.find(runtime, row.name, what, label)
        for pair in found.pairs:
            if not runtime.copier.download(row, (<tuple>pair)[0], (<tuple>pair)[1]):
                others.append(pair)
        row.end_step()
        if others:
            row.extend(runtime.copier.plan_downloads(others, row.name))
        elif not found.pairs:
            row.add(Step(Work.JOIN, after_completion=True))
        if found.producers:
            row.after += found.producers
        row.value = found.result


cdef _Download _DOWNLOAD = _Download()
cdef _Download _DOWNLOAD_RESULT = _Download()
_DOWNLOAD_RESULT.of_result = True


cdef Future _download_result(Future task, Scope scope, str name, tuple after):
    if task.finished and task._failure is None:
        return submit_call(_DOWNLOAD_RESULT, (task.value,), scope, name, after)
    cdef RuntimeBase runtime = scope.state.runtime
    cdef Row row = runtime._row(name)
    row.after = after
    row.add(downloads.deferred(runtime, task, name, Downloads))
    return runtime._submit(row, scope)


cdef str _label_of(str name, what):
    """Refuse what is neither a container nor an array to download."""
    bare = (<Declared>what).value if type(what) is Declared else what
    if is_container(bare):
        return "batch"
    if isinstance(bare, cnp.ndarray):
        raise TypeError(f"{name}: the array is on the host already")
    if not isinstance(bare, ArrayBase) and not downloads.is_downloaded(bare):
        raise not_an_array(f"{name}: the array", bare)
    return "the array"


cdef cnp.ndarray _new_ndarray(tuple shape, cnp.dtype dtype):
    cdef cnp.npy_intp lengths[64]
    cdef Py_ssize_t axis
    if not (cnp.PyDataType_ISNUMBER(dtype) and cnp.PyArray_ISNBO(dtype.byteorder)):
        return np.empty(shape, dtype)
    for axis in range(len(shape)):
        lengths[axis] = shape[axis]
    return cnp.PyArray_EMPTY(len(shape), lengths, dtype.type_num, 0)
