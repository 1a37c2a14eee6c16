# Packs the usual numbers.

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isinf
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from streamsched._engine.core cimport blend, magnitude

import numpy as np


cdef bint pack(char code, object value, void* out) except -1:
    """Store a number as the `struct` module's type `code`. False unless that plainly works."""
    cdef double real
    cdef float single
    cdef long long whole
    cdef int overflow = 0
    if code == b"f" or code == b"d":
        if type(value) is float or type(value) in _NUMPY_FLOATS:
            real = value
        elif type(value) is int or type(value) in _NUMPY_INTEGERS:
            whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                return False
            real = <double>whole
        else:
            return False
        if code == b"d":
            memcpy(out, &real, 8)
            return True
        single = <float>real
        memcpy(out, &single, 4)
        return not isinf(single) or isinf(real)
    if code == b"?":
        (<char*>out)[0] = value is True
        return type(value) is bool
    if not code or not (type(value) is int or type(value) in _NUMPY_INTEGERS):
        return False
    whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and _pack_integer(code, whole, out)


cdef bint _pack_integer(char code, long long whole, void* out) noexcept:
    cdef bint is_signed = code >= b"a"
    cdef char lower = code | 0x20
    cdef int size = 1 if lower == b"b" else 2 if lower == b"h" else 4 if lower == b"i" else 8
    cdef long long beyond = whole >> (8 * size - is_signed) if size < 8 else whole >> 63
    memcpy(out, &whole, size)  # Every platform with a GPU is little-endian.
    return beyond == 0 or (is_signed and beyond == -1)


cdef inline uint32_t _with_scalar(uint32_t kind, char code, size_t size, void* value) noexcept:
    """Return the kind of a launch with one more argument, on which its length may depend."""
    cdef uint64_t bits = 0
    cdef size_t at
    if size == 4:
        memcpy(&bits, value, 4)
        return blend(kind, bits >> 23 if code == b"f" else magnitude(bits))
    if size == 8:
        memcpy(&bits, value, 8)
        return blend(kind, bits >> 52 if code == b"d" else magnitude(bits))
    for at in range(size):
        kind = blend(kind, (<unsigned char*>value)[at])
    return kind


cdef set _NUMPY_FLOATS = {np.dtype(code).type for code in "efd"}
cdef set _NUMPY_INTEGERS = {np.dtype(code).type for code in "bBhHiIlLqQ"}
