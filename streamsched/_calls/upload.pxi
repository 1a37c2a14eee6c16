# Plans `to_device`.

from streamsched._engine.core cimport Blockers
from streamsched._plan cimport CAccess

from .._containers import COPYABLE
from .._errors import OutOfMemoryError
from .._torch import moving, tensors
from . import uploads


cdef class Mover(Converter):
    """Gives a batch as `.to(device)` on each leaf would, with an `Array` for each dense one.

    A subclass says how each host array gets there.
    """

    cdef readonly Scope scope
    cdef readonly str call
    #: Whether to leave out the values that have their own `to`.
    cdef public bint only_dense
    cdef bint any_fit

    def __init__(self, Scope scope not None, str call not None):
        self.scope, self.call = scope, call

    cpdef object move(self, batch):
        return transform(batch, self, "batch")

    cpdef object upload(self, leaf, source, label):
        """Return what takes a leaf's place, or else `None`. `source` is its memory."""
        raise NotImplementedError

    cpdef object move_tensor(self, tensor, label):
        source, form = moving.parts_of(tensor, self.call, label)
        array = self.upload(tensor, source, label)
        if array is not None:
            array._form = form
        return array

    cpdef object move_whole(self, value, label):
        return moving.moved(value, self.scope.state.device, f"{self.call}: {label}")

    def snapshot(self, Row row not None, View target not None, View source not None):
        self.scope.state.runtime.copier.snapshot(row, target, source)

    cpdef ArrayBase place(self, View view, label):
        try:
            return _empty(self.scope, view.shape, view.dtype, self.any_fit)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"{self.call}: {label}: {error}") from None

    cpdef bint takes_whole(self, object container) except -1:
        return not isinstance(container, COPYABLE) and moving.moves_itself(container)

    cdef object convert(self, object leaf, Spot spot):
        if isinstance(leaf, cnp.ndarray):
            is_data = cnp.PyArray_ISNUMBER(<cnp.ndarray>leaf) or uploads.is_data(leaf)
            moved = self.upload(leaf, leaf, spot) if is_data else None
        elif moving.is_plain(leaf):
            moved = self.move_tensor(leaf, spot)
        elif not self.only_dense and moving.moves_itself(leaf):
            moved = self.move_whole(leaf, spot)
        else:
            return leaf
        return leaf if moved is None else moved


@cython.final
cdef class _ToDevice(Mover):
    #: Each array with its source if that is no ordinary tensor, the source's view, and its label.
    cdef list found
    #: By identity, so that a NumPy array that is there twice stays one.
    cdef dict known

    cdef object convert(self, object leaf, Spot spot):
        cdef RuntimeBase runtime = self.scope.state.runtime
        cdef View view = ordinary_view(leaf, runtime.address_tracker, host_memory, 0)
        if view is None or is_exported(runtime, view):
            return Mover.convert(self, leaf, spot)
        array = self.place(view, spot)
        self.found.append((array, None, view, spot))
        return array

    cpdef object upload(self, leaf, source, label):
        if leaf is source and (array := self.known.get(<size_t><void*>leaf)) is not None:
            return array
        cdef View view = copyable(self.scope.state.runtime, self.call, label, source, reads)
        array = self.known[<size_t><void*>source] = self.place(view, label)
        self.found.append((array, source, view, label))
        return array


cdef object _upload(Scope scope, host, bint borrow):
    cdef RuntimeBase runtime = scope.state.runtime
    cdef _ToDevice mover = _ToDevice.__new__(_ToDevice)
    mover.scope, mover.call, mover.found, mover.known = scope, "to_device", [], {}
    if borrow and not runtime.check:  # A driver call for each array would stall the caller.
        sizes = [leaf.nbytes for leaf in leaves([host]) if uploads.is_host_data(leaf)]
        mover.any_fit = scope.state.allocator.expect(sizes)
    if type(host) is cnp.ndarray:
        result = mover.upload(host, host, "the array")
    elif type(host) is dict or uploads.is_batch(host):
        result = transform(host, mover, "batch" if is_container(host) else "the array")
    else:
        result = mover.upload(None, uploads.as_array(host), "the array")
    if not mover.found:
        return result
    if borrow:
        sources = [
            tensors.array_over(view.owner) if source is None else source
            for _, source, view, _ in mover.found
        ]
        submit_call(_COPY, ([one[0] for one in mover.found], sources), scope, "to_device", ())
        return result
    cdef Row row = runtime._row("to_device")
    for array, _, view, label in mover.found:
        if not _is_settled(runtime, view):
            row.after += uploads.failed_writers(scope, view, label, "to_device")
        runtime.copier.snapshot(row, (<ArrayBase>array)._view, view)
    runtime._submit(row, scope)
    return result


cpdef bytes bytes_of(Scope scope, str call, label, array):
    """Return a host array's elements as they are now, if no task has yet to write them."""
    cdef View view = copyable(scope.state.runtime, call, label, array, reads)
    if not _is_settled(scope.state.runtime, view):
        for failed in uploads.failed_writers(scope, view, label, call):
            scope.state.runtime.engine.outcome(failed)
    return array.tobytes()


cdef bint _is_settled(RuntimeBase runtime, View view) except -1:
    """Whether surely nothing has yet to write a host array, or has failed to."""
    cdef CAccess access
    if not view.nbytes:
        return True
    if runtime.check or runtime.mirrored.native.meets(view.place.get()[0]):
        return False
    access.place = view.place
    cdef Blockers found = runtime.engine.native.get().blockers(access)
    return found.tasks.empty() and not found.poison.get()
