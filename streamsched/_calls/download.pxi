# Plans `to_host`.

from libc.string cimport memcpy

from .._arrays import CUPY, not_an_array
from .._engine import Step
from .._errors import DependencyError
from .._torch import devices, tensors
from . import downloads

#: Of a function's result, so many small arrays are copied on its own stream, with no snapshot.
cdef Py_ssize_t _MOST_DIRECT = 16
cdef Py_ssize_t _SMALL = 32 << 10


@cython.final
cdef class Downloads(Converter):
    """A value with a new host array in place of each device array, and what will fill those."""

    cdef RuntimeBase runtime
    cdef str name
    cdef bint as_tensors
    #: For a function that has just returned: it, and a row for the copies that its stream takes.
    cdef Call call
    cdef Row direct
    cdef readonly object result
    #: Each new array, with the view that it is to hold.
    cdef readonly list pairs
    #: Those that need a snapshot first.
    cdef list foreign
    #: The ends of the work that other libraries have queued on the rest.
    cdef tuple producers
    #: By identity, so that an array that is there twice stays one.
    cdef dict known

    def __init__(self, RuntimeBase runtime not None, str name, value, str label):
        self.find(runtime, name, value, label)

    cdef int find(self, RuntimeBase runtime, str name, value, str label) except -1:
        self.runtime, self.name, self.pairs, self.producers = runtime, name, [], ()
        if not isinstance(value, ArrayBase):
            self.known, self.foreign = {}, []
        self.result = transform(value, self, label, None, True, True)
        return 0

    cdef object convert(self, object leaf, Spot spot):
        if self.known is None:
            return self._new(view_of(self.runtime, self.name, spot, leaf, reads), spot)
        if (seen := self.known.get(<size_t><void*>leaf)) is None:
            seen = self.known[<size_t><void*>leaf] = leaf, self._convert(leaf, spot)
        return (<tuple>seen)[1]

    cdef object _convert(self, object leaf, Spot spot):
        if isinstance(leaf, ArrayBase):
            return self._new(view_of(self.runtime, self.name, spot, leaf, reads), spot)
        if self.call is not None and (result := self._copy_at_once(leaf, spot)) is not None:
            return result
        try:
            if (found := downloads.foreign(self.runtime, leaf, spot, self.as_tensors)) is not None:
                if (<View>found[1].view).nbytes:
                    self.foreign.append(found[1])
                return found[0]
            view, producers = downloads.source_of(self.runtime, self.name, leaf, spot)
        except (TypeError, ValueError, BufferError) as error:
            error.add_note(f"That is {spot}, in {self.name}.")
            raise
        self.producers += producers
        return leaf if view is None else self._new(view, spot)

    cdef object _copy_at_once(self, object leaf, Spot spot):
        """Return the download of a small tensor, which is not worth a snapshot; or else `None`."""
        cdef Call call = self.call
        cdef RuntimeBase runtime = self.runtime
        if isinstance(leaf, cnp.ndarray) and call.function.library is CUPY and not call.enqueues:
            return devices.load().from_numpy(leaf.copy()) if self.as_tensors else leaf.copy()
        cdef int device = call.device if call.enqueues else host_memory
        index = runtime.states[call.device].device.index
        cdef View view = ordinary_view(leaf, runtime.address_tracker, device, index)
        if view is None or view.nbytes > _SMALL or len(self.known) >= _MOST_DIRECT:
            return None
        result = self._new(view, spot)
        cdef cnp.ndarray target = self.pairs.pop()[0]
        if not call.enqueues:
            memcpy(cnp.PyArray_DATA(target), <void*>view.address, view.nbytes)
        elif not runtime.copier.download(self.direct, target, view):
            return None
        return result

    cdef object _new(self, View view, Spot spot):
        if self.as_tensors:
            target = tensors.array_over(result := tensors.empty(view.shape, view, spot), True)
        else:
            target = result = _new_ndarray(view.shape, view.dtype)
        self.pairs.append((target, view))
        return result

    cdef int add_to(self, Row row, list pairs) except -1:
        cdef list others = []
        for pair in pairs:
            if not self.runtime.copier.download(row, (<tuple>pair)[0], (<tuple>pair)[1]):
                others.append(pair)
        row.end_step()
        if others:
            row.extend(self.runtime.copier.plan_downloads(others, row.name))
        return 0


@cython.final
cdef class _Download(Planner):
    cdef bint as_tensors, of_result

    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef Downloads found = Downloads.__new__(Downloads)
        what, found.as_tensors = arguments[0], self.as_tensors
        label = "the result" if self.of_result else _label_of(row.name, what)
        found.find(scope.state.runtime, row.name, what, label)
        taken = downloads.plan_snapshots(row, scope, found.foreign) if found.foreign else ()
        if taken:
            found.pairs += taken
        found.add_to(row, found.pairs)
        if taken is None or not found.pairs:
            row.add(Step(Work.JOIN, after_completion=True))
        if found.producers:
            row.after += found.producers
        row.value = found.result


cdef Future _download(Scope scope, what, bint as_tensors, str name, tuple after):
    cdef _Download planner = _Download.__new__(_Download)
    planner.as_tensors = as_tensors
    if as_tensors:
        devices.load()
    if not isinstance(what, Future):
        return submit_call(planner, (what,), scope, name, after)
    cdef RuntimeBase runtime = scope.state.runtime
    cdef Future task = what, download
    if task._runtime is not runtime or not task.counted:
        futures_of(runtime, task)  # It raises.
    planner.of_result, after = True, (*after, task)
    cdef Call call = _call_of(task)
    if task._failure is not None:
        return runtime.submit_steps(scope, name, [Step(Work.JOIN)], after)
    if call is not None and not call.is_shared:
        if (download := _await_result(call, scope, as_tensors, name, after)) is not None:
            return download
        if call.has_returned:
            return submit_call(planner, (call.value,), scope, name, after)
    elif task.finished and not runtime.engine.blockers(runtime.objects.token(task, False))[0]:
        return submit_call(planner, (task.value,), scope, name, after)
    # Its value is not known yet, or later functions may change it.
    relay = run_function(runtime, False, _itself, (None, None, read(task)), None, name)
    return _download(scope, relay, as_tensors, name, after)


def _itself(value):
    return value


cdef Future _await_result(Call call, Scope scope, bint as_tensors, str name, tuple after):
    """Return a download that the function will fill in, unless that has returned already."""
    cdef Row row = call.runtime._row(name)
    cdef Future download
    row.after = after
    for operand in call.operands:  # The result may be a view of any, so their later writers wait.
        (<View>operand[0]).touch(row, 0)
    row.step().work, row.step().device = CWork.join, call.device
    if call.lock is None:
        call.lock, call.downloads = RLock(), []
    with call.lock:
        if call.has_returned:
            return None
        download = call.runtime._submit(row, scope)
        call.downloads.append((download, as_tensors))
    return download


cdef int _issue_download(Call call, running, tuple wanted) except -1:
    """On a function's thread, before its stream takes anything else."""
    cdef Future download = wanted[0]
    cdef Downloads found = Downloads.__new__(Downloads)
    cdef Row row = call.runtime._row(download._name)
    if download.finished:
        return 0
    found.as_tensors, found.call, found.direct = wanted[1], call, row
    try:
        found.find(call.runtime, row.name, call.value, "the result")
        _plan_result(call, running, found, row)
    except BaseException as error:
        row = call.runtime._row(download._name)
        row.add(downloads.failing(error))
    return call.runtime.engine.extend(download, row)


cdef int _plan_result(Call call, running, Downloads found, Row row) except -1:
    cdef RuntimeBase runtime = call.runtime
    cdef list pairs = found.pairs
    if row.native.size():
        call.keep.append(row.payload)  # The copies go on even if their task fails or is withdrawn.
        row.enqueue(running.stream._native)
    for _, view in pairs:
        if (<View>view).nbytes and not running.overlapping(view):
            _require_settled(runtime, row.name, view)
    for producer in found.producers:
        runtime.engine.block(producer)
    for one in found.foreign or ():
        stream = running.stream if one.device == call.device else None
        pairs += downloads.snapshot(one, stream)
        if stream is None and one.library is not None:
            handle = one.library.current_handle(runtime.states[one.device].device.index)
            row.add(runtime.external.record(handle, one.device))
    found.add_to(row, pairs)
    row.value = found.result
    return 0


cdef int _require_settled(RuntimeBase runtime, str name, View view) except -1:
    writers, failure = runtime.engine.blockers(view.access(reads))
    if failure is not None:
        spoiled = f"{name} did not run: {failure.name} did not write what it reads"
        raise DependencyError(spoiled) from runtime.engine.failures.see(failure)
    if writers:
        raise ValueError(
            f"{name}: the result holds an array that another task has yet to write; "
            "pass it to the function, or name it in uses="
        )
    return 0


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
