# Plans `to_device`.

from streamsched._containers.native cimport Converter, Spot, is_container, transform
from streamsched._engine.core cimport Blockers
from streamsched._plan cimport CAccess

from .._errors import OutOfMemoryError
from . import uploads


@cython.final
cdef class _Uploads(Converter):
    """Makes a place on the device for each host array that it is shown."""

    cdef Scope scope
    #: By identity, so that an array that is there twice stays one: it, its place, view and label.
    cdef dict found

    cdef object convert(self, object leaf, Spot spot):
        if (known := self.found.get(<size_t><void*>leaf)) is None:
            is_usual = type(leaf) is cnp.ndarray and cnp.PyArray_ISNUMBER(<cnp.ndarray>leaf)
            source = leaf if is_usual else uploads.movable(leaf, "to_device", spot)
            if source is None:
                return leaf
            known = self.found[<size_t><void*>leaf] = _place(self.scope, leaf, source, spot)
        return (<tuple>known)[1]


cdef object _upload(Scope scope, host):
    cdef RuntimeBase runtime = scope.state.runtime
    cdef _Uploads each
    if isinstance(host, (list, tuple)) or not is_container(host):
        source = host if type(host) is cnp.ndarray else uploads.as_array(host)
        placed = [_place(scope, host, source, "the array")]
        result = (<tuple>placed[0])[1]
    else:
        each = _Uploads.__new__(_Uploads)
        each.scope, each.found = scope, {}
        result = transform(host, each, "batch", None, True, True)
        placed = list(each.found.values())
    cdef Row row = runtime._row("to_device")
    for _, array, view, label in placed:
        if not _is_settled(runtime, view):
            row.after += uploads.failed_writers(scope, view, label)
        runtime.copier.snapshot(row, (<ArrayBase>array)._view, view)
    if placed:
        runtime._submit(row, scope)
    return result


cdef tuple _place(Scope scope, leaf, source, label):
    cdef View view = copyable(scope.state.runtime, "to_device", label, source, reads)
    try:
        return leaf, _empty(scope, view.shape, view.dtype), view, label
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"to_device: {label}: {error}") from None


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
