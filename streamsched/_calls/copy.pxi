# Plans `copy`.

from .._arrays import Operand, fields, is_some_array
from .._containers import paired


cpdef View copyable(RuntimeBase runtime, str call, label, value, int mode):
    """Check an array whose bytes are to be moved."""
    if type(value) is Declared:
        if (<Declared>value).mode != mode:
            raise ValueError(f"{call}: {label} cannot be marked so; it needs no mark")
        value = (<Declared>value).value
    if isinstance(value, ArrayBase):
        return view_of(runtime, call, label, value, mode)
    if type(value) is not cnp.ndarray and isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{call}: {label} would lose its mask; pass array.filled()")
    cdef View view = view_of(runtime, call, label, value, mode)
    if not cnp.PyDataType_ISNUMBER(view.dtype):
        checked_dtype(view.dtype)
    return view


cdef object _runs_to_write(View view, given):
    """For a view of some of a struct's fields, return where those start and stop."""
    if not cnp.PyDataType_HASFIELDS(view.dtype):
        return None
    return fields.runs_to_write((<Declared>given).value if type(given) is Declared else given)


@cython.final
cdef class _Copy(Planner):
    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef RuntimeBase runtime = scope.state.runtime
        cdef list pairs = []
        cdef View to, of
        dst, src = arguments
        if not (is_container(dst) and is_container(src)):
            to = copyable(runtime, row.name, "the destination", dst, _OVERWRITE)
            of = copyable(runtime, row.name, "the source", src, reads)
            _match(runtime, row, "the destination", to, "the source", of)
            if not cnp.PyDataType_HASFIELDS(to.dtype):
                runtime.copier.copy(row, to, of, scope.state.number)
                return
            pairs = _parts(to, of, dst)
        else:
            for place, one, other in _places(row.name, dst, src):
                to = copyable(runtime, row.name, f"destination{place}", one, _OVERWRITE)
                of = copyable(runtime, row.name, f"source{place}", other, reads)
                _match(runtime, row, f"destination{place}", to, f"source{place}", of)
                pairs += _parts(to, of, one)
        row.extend(runtime.copier.plan_copy(pairs, row.name, scope.state.number, row.reusable))


cdef Planner _COPY = _Copy()
COPY = _COPY


cdef list _places(str name, dst, src):
    """Pair the arrays of two containers. What else a mapping holds, such as text, is left alone."""
    cdef list found = []
    if not (isinstance(dst, (list, tuple)) and isinstance(src, (list, tuple))):
        dst, src = [dst], [src]
    elif len(dst) != len(src):
        raise ValueError(f"{name}: {len(dst)} destinations for {len(src)} sources")
    for at in range(len(dst)):
        first = f" {at}" if len(dst) > 1 or not is_container(dst[at]) else ""
        if not is_container(dst[at]):
            found.append((first, dst[at], src[at]))
            continue
        try:
            places = list(paired(dst[at], src[at], first))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{name}: {error}") from None
        found += [one for one in places if _is_memory(one[1]) or _is_memory(one[2])]
    return found


cdef bint _is_memory(leaf) except -1:
    if isinstance(leaf, cnp.ndarray):
        return uploads.is_data(leaf)
    return type(leaf) is Declared or isinstance(leaf, Placeholder) or is_some_array(leaf)


cdef list _parts(View to, View of, dst):
    if (runs := _runs_to_write(to, dst)) is None:
        return [(to, of)]
    return [(fields.part(to, *run), fields.part(of, *run)) for run in runs]


cdef int _match(RuntimeBase runtime, Row row, dst_label, View to, src_label, View of) except -1:
    if not _is_same(to.shape, of.shape):
        raise ValueError(
            f"{row.name}: {dst_label} has shape {to.shape}, and {src_label} {of.shape}"
        )
    if to.dtype is not of.dtype and to.dtype != of.dtype:
        raise TypeError(
            f"{row.name}: {dst_label} has dtype {to.dtype}, and {src_label} {of.dtype}; "
            f"a copy converts nothing"
        )
    if row.operands is not None:
        for view, mode, label in (to, _OVERWRITE, dst_label), (of, <int>reads, src_label):
            if isinstance(view.owner, cnp.ndarray):
                row.operands.append(Operand(view, mode, label))
                row.reusable |= runtime.check  # A check goes around one step.
    return 0


cdef bint _is_same(tuple shape, tuple other) except -1:
    cdef Py_ssize_t axis
    for axis in range(min(len(shape), len(other))):
        if <Py_ssize_t>shape[axis] != <Py_ssize_t>other[axis]:
            return False
    return len(shape) == len(other)
