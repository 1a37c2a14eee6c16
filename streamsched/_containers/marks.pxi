# What tells how a task uses an argument.

cimport cython
cimport numpy as cnp

from streamsched._arrays.native cimport ArrayBase
from streamsched._plan cimport excludes, reads, writes

from collections.abc import Mapping

from .._arrays import Placeholder, not_an_array, tensors

cnp.import_array()


@cython.final
@cython.freelist(8)
cdef class Declared:
    """An argument marked by `read` or `overwrite`."""


@cython.binding(True)
def read(array):
    """Declare that a task only reads an array, or each array in a container."""
    return _declare(array, reads)


@cython.binding(True)
def overwrite(array):
    """Declare that a task writes all of an array, or of each, and does not need what it held."""
    return _declare(array, <int>writes | <int>excludes)


def unmarked(value, mode=None):
    """Return a value without its mark, and that mark's mode or else `mode`."""
    return (value.value, value.mode) if type(value) is Declared else (value, mode)


cpdef bint is_container(value, bint deep=True) except -1:
    """Without `deep`, mappings and dataclasses do not count."""
    if isinstance(value, (list, tuple)):
        return True
    if not deep or isinstance(value, (ArrayBase, cnp.ndarray, cnp.generic)):
        return False
    if isinstance(value, dict):
        return True
    # Asking `Mapping` is slow, and runs Python code.
    return not isinstance(value, Placeholder) and (
        isinstance(value, Mapping) or hasattr(type(value), "__dataclass_fields__")
    )


cdef bint _takes_mark(value) except -1:
    return isinstance(value, (ArrayBase, cnp.ndarray, Placeholder)) or tensors.is_on_host(value)


cdef Declared _declare(object value, int mode):
    if not (is_container(value) or _takes_mark(value)):
        raise not_an_array("the argument of read or overwrite", value)
    cdef Declared declared = Declared.__new__(Declared)
    declared.value, declared.mode = value, mode
    return declared
