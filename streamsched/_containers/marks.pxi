# What tells how a task uses an argument.

cimport cython
cimport numpy as cnp

from streamsched._arrays.native cimport ArrayBase
from streamsched._plan cimport excludes, reads, writes

from collections.abc import Mapping

import numpy as np

from .._arrays import Placeholder, not_an_array

cnp.import_array()

cdef object _last_array_type = None


@cython.final
@cython.freelist(8)
cdef class Declared:
    """An argument marked by `read` or `overwrite`."""


@cython.binding(True)
def read(array):
    """Declare that a task only reads an array or an object, or each array in a container."""
    return _declare(array, reads)


@cython.binding(True)
def overwrite(array):
    """Declare that a task writes all of an array, or of each, and does not need what it held."""
    return _declare(array, <int>writes | <int>excludes)


cpdef tuple unmarked(value, mode=None):
    """Return a value without its mark, and that mark's mode or else `mode`."""
    return (value.value, value.mode) if type(value) is Declared else (value, mode)


cpdef bint is_container(value, bint deep=True) except -1:
    """Without `deep`, mappings and dataclasses do not count."""
    global _last_array_type
    if isinstance(value, (list, tuple)):
        return True
    if not deep or isinstance(value, (ArrayBase, cnp.ndarray, cnp.generic)):
        return False
    if isinstance(value, dict):
        return True
    # Asking `Mapping` is slow, and runs Python code.
    if isinstance(value, Placeholder) or type(value) is _last_array_type:
        return False
    if isinstance(value, Mapping) or hasattr(type(value), "__dataclass_fields__"):
        return True
    if hasattr(type(value), "__dlpack__"):
        _last_array_type = type(value)
    return False


cdef bint _takes_mark(value) except -1:
    if isinstance(value, (ArrayBase, cnp.ndarray, dict, list, tuple)):
        return True
    return not (value is None or type(value) is Declared or np.isscalar(value))


cdef Declared _declare(object value, int mode):
    if not _takes_mark(value):
        raise not_an_array("the argument of read or overwrite", value)
    cdef Declared declared = Declared.__new__(Declared)
    declared.value, declared.mode = value, mode
    return declared
