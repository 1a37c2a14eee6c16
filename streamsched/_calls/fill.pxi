# Plans `fill`.

from libc.math cimport fabs
from libc.string cimport memset

from streamsched._kernels.native cimport pack

from .fills import ZEROS, element, largest


cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype, void*, object) except -1


#: By dtype: up to which size NumPy's own conversion of a number is right, for the narrow floats.
cdef dict _largest = {}
#: The newest value of each other dtype, with its bytes. A program tends to repeat it.
cdef dict _recent = {}
cdef tuple _IMMUTABLE = (int, float, complex, bool, str, bytes, np.number, np.bool_, np.datetime64)


@cython.final
cdef class _Fill(Planner):
    cpdef plan(self, Row row, Scope scope, tuple arguments):
        cdef RuntimeBase runtime = scope.state.runtime
        cdef uint64_t number[2]
        dst, value = arguments
        cdef View view = copyable(runtime, "fill", "the destination", dst, _OVERWRITE)
        if _pack_number(view.dtype, value, <char*>number):
            runtime.copier.fill(row, view, <char*>number, scope.state.number)
            return
        cdef bytes cell = _bytes_of(view.dtype, value)
        if not (runs := _runs_to_write(view, dst)):
            return runtime.copier.fill(row, view, cell, scope.state.number)
        parts = [(fields.part(view, start, stop), cell[start:stop]) for start, stop in runs]
        return row.add(runtime.copier.plan_fill(parts, row.name, scope.state.number))


cdef Planner _FILL = _Fill()


cdef bint _pack_number(cnp.dtype dtype, value, char* out) except -1:
    """Store a number in up to 16 bytes. False unless that plainly works."""
    cdef const char* integers = b" bh i   q"
    cdef int kind = dtype.type_num, size = dtype.itemsize
    cdef double real
    cdef char code
    if size > 16 or not cnp.PyArray_ISNBO(dtype.byteorder):
        return False
    if value is ZEROS:
        memset(out, 0, 16)
        return True
    if kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE:
        return pack(dtype.type, value, out)
    if kind == cnp.NPY_BOOL:
        return pack(b"?", value, out) or (pack(b"B", value, out) and <unsigned char>out[0] < 2)
    if cnp.PyTypeNum_ISINTEGER(kind):
        return pack(integers[size] - (0 if cnp.PyTypeNum_ISSIGNED(kind) else 0x20), value, out)
    if kind == cnp.NPY_CFLOAT or kind == cnp.NPY_CDOUBLE:
        value, other = (value.real, value.imag) if type(value) is complex else (value, 0)
        code = dtype.type | 0x20  # That of its parts.
        return pack(code, value, out) and pack(code, other, out + size // 2)
    if size > 2 or not pack(b"d", value, &real):
        return False
    if (bound := _largest.get(dtype)) is None:
        bound = _largest[dtype] = largest(dtype)
    return fabs(real) <= <double>bound and not PyArray_Pack(dtype, out, real)


cdef bytes _bytes_of(cnp.dtype dtype, value):
    if value is ZEROS:
        return bytes(dtype.itemsize)
    known = _recent.get(dtype)
    if known is not None and (<tuple>known)[0] is value:
        return (<tuple>known)[1]
    if isinstance(value, Placeholder):
        raise value._refusal("fill: the value")
    cell = element(value, dtype)
    if isinstance(value, _IMMUTABLE) and len(cell) <= 256:
        if len(_recent) > 64:
            _recent.clear()
        _recent[dtype] = value, cell
    return cell
