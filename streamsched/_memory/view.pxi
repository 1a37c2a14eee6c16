# Strided memory on a device or on the host, described without touching it.

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport uintptr_t
from libcpp.vector cimport vector

import operator

import numpy as np

from streamsched._backends.native cimport host_memory
from streamsched._engine.native cimport Tracker, new_access, tracker_of
from streamsched._plan cimport Axes, Axis, Region, address_limit


cdef extern from "numpy/arrayobject.h":
    tuple _integers "PyArray_IntTupleFromIntp"(int, cnp.npy_intp*)
    object PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, PyObject*
    )


cnp.import_array()

#: NumPy's limit.
cdef Py_ssize_t _MAX_DIMENSIONS = 64
MAX_DIMENSIONS = _MAX_DIMENSIONS


@cython.final
@cython.freelist(16)
cdef class View:
    """Elements at an address. Immutable.

    `device` is `HOST`, or where the bytes lie. `owner` keeps them allocated, unless a pool does.
    """

    def __init__(
        self, address, tuple shape not None, tuple strides, cnp.dtype dtype not None, int device,
        Tracker tracker not None, owner=None,
    ):
        self.device, self._tracker, self.owner = device, tracker.native, owner
        if strides is not None and len(strides) != len(shape):
            raise ValueError(f"the strides {strides} do not fit the shape {shape}")
        try:
            self._describe(address, shape, strides, dtype)
        except OverflowError:
            raise _impossible(address, shape, strides) from None

    cdef int _describe(
        self, int64_t address, tuple shape, tuple strides, cnp.dtype dtype
    ) except -1:
        cdef int64_t itemsize = dtype.itemsize, nbytes = itemsize, length, stride
        cdef double size = itemsize, low = 0, high = itemsize
        cdef Py_ssize_t axis
        cdef Axes axes
        self.address, self.shape, self._strides, self.dtype = address, shape, strides, dtype
        self.contiguous = True
        if len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"an array has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        if not itemsize:
            return 0
        for size_of_axis in shape:
            if not size_of_axis:
                return 0
        for axis in range(len(shape) - 1, -1, -1):
            length = shape[axis]
            if length == 1:
                continue
            stride = nbytes if strides is None else strides[axis]
            self.contiguous &= stride == nbytes
            if stride < 0:
                low += <double>stride * (length - 1)
            else:
                high += <double>stride * (length - 1)
            size *= length
            if length < 0 or size >= 2.0**63:
                raise _impossible(address, shape, strides)
            nbytes *= length
            axes.push_back(Axis(stride, length))
        if address + low < 0 or address + high >= address_limit:
            raise _impossible(address, shape, strides)
        self.nbytes = nbytes
        self.place = Ref[Place](
            new Place(
                self._tracker,
                Region(address, nbytes) if self.contiguous else Region(address, itemsize, axes),
            )
        )
        return 0

    @property
    def strides(self):
        return self.steps()

    cdef tuple steps(self):
        if self._strides is None:
            strides, size = [], self.dtype.itemsize
            for length in reversed(self.shape):
                strides.append(size)
                size *= length
            strides.reverse()
            self._strides = tuple(strides)
        return self._strides

    @property
    def tracker(self):
        return tracker_of(self._tracker)

    @property
    def bounds(self):
        """Its lowest address, and the one after its highest."""
        if not self.nbytes:
            return self.address, self.address
        return self.place.get().region.start, self.place.get().region.stop

    def accesses(self, int mode):
        return (new_access(self.place, mode, self.owner),) if self.nbytes else ()

    def access(self, int mode=0):
        """For a view that is not empty."""
        if not self.nbytes:
            raise ValueError("an empty view touches nothing")
        return new_access(self.place, mode, self.owner)

    cdef int touch(self, Row row, int mode) except -1:
        return row.touch_place(self.place, mode, self.owner) if self.nbytes else 0

    cpdef bint overlaps(self, View other) except -1:
        return self.nbytes and other.nbytes and self.place.get().overlaps(other.place.get()[0])

    def at(self, address, tuple shape not None, tuple strides=None, cnp.dtype dtype=None):
        """Return another view of the same memory."""
        return self._sibling(address, shape, strides, self.dtype if dtype is None else dtype)

    cdef View _sibling(self, int64_t address, tuple shape, tuple strides, cnp.dtype dtype):
        cdef View view = View.__new__(View)
        view.device, view._tracker, view.owner = self.device, self._tracker, self.owner
        view._describe(address, shape, strides, dtype)
        return view

    cpdef View index(self, object key):
        """Apply NumPy's basic indexing."""
        if type(key) is slice and self.contiguous and self.nbytes and self.shape:
            if (rows := _rows(self, key)) is not None:
                return rows
        cdef tuple parts = tuple(key) if isinstance(key, tuple) else (key,)
        cdef tuple lengths = self.shape, steps = self.steps()
        cdef list shape = [], strides = []
        cdef int64_t offset = 0
        cdef Py_ssize_t axis = 0, start, stop, step, count, position
        cdef Py_ssize_t rest = _axes_left(parts, len(lengths))
        for part in parts:
            if part is None:
                shape.append(1)
                strides.append(0)
            elif part is Ellipsis:
                shape.extend(lengths[axis : axis + rest])
                strides.extend(steps[axis : axis + rest])
                axis += rest
            else:
                if type(part) is slice:
                    PySlice_GetIndicesEx(part, lengths[axis], &start, &stop, &step, &count)
                    shape.append(count)
                    strides.append(steps[axis] if step == 1 else steps[axis] * <object>step)
                    position = start if count else 0
                else:
                    position = _position(part, lengths[axis], axis)
                if position and self.nbytes:
                    offset += position * <int64_t>steps[axis]
                axis += 1
        for axis in range(axis, len(lengths)):
            shape.append(lengths[axis])
            strides.append(steps[axis])
        return self._sibling(self.address + offset, tuple(shape), tuple(strides), self.dtype)


cdef View _rows(View view, object key):
    """Return adjacent rows of a packed view, which is the commonest index, or else `None`."""
    cdef Py_ssize_t start, stop, step, count, length = view.shape[0]
    PySlice_GetIndicesEx(key, length, &start, &stop, &step, &count)
    if step != 1 or not count:
        return None
    cdef View rows = View.__new__(View)
    rows.address = view.address + start * (view.nbytes // length)
    rows.nbytes = count * (view.nbytes // length)
    rows.shape = (count,) if len(view.shape) == 1 else (count,) + view.shape[1:]
    rows.dtype, rows.device, rows.owner = view.dtype, view.device, view.owner
    rows.contiguous, rows._strides, rows._tracker = True, view._strides, view._tracker
    rows.place = Ref[Place](new Place(view._tracker, Region(rows.address, rows.nbytes)))
    return rows


cdef View packed_view(
    int64_t address, tuple shape, cnp.dtype dtype, int device, Ref[CTracker]& tracker
):
    cdef View view = View.__new__(View)
    view.device, view._tracker = device, tracker
    view._describe(address, shape, None, dtype)
    return view


cpdef View host_view(cnp.ndarray array, Tracker tracker):
    """It asks the array itself, since a subclass's attributes could say anything."""
    cdef View view = View.__new__(View)
    cdef int ndim = cnp.PyArray_NDIM(array)
    cdef int64_t address = <int64_t>cnp.PyArray_DATA(array), nbytes = cnp.PyArray_NBYTES(array)
    view.device, view._tracker, view.owner = host_memory, tracker.native, array
    shape = _integers(ndim, cnp.PyArray_DIMS(array))
    if nbytes and cnp.PyArray_IS_C_CONTIGUOUS(array):
        view.address, view.nbytes, view.shape, view.dtype = address, nbytes, shape, array.descr
        view.contiguous = True
        view.place = Ref[Place](new Place(view._tracker, Region(address, nbytes)))
    else:
        view._describe(address, shape, _integers(ndim, cnp.PyArray_STRIDES(array)), array.descr)
    return view


def ndarray_at(
    uintptr_t address, tuple shape not None, tuple strides, dtype, owner, bint readonly=False
):
    """Return an array over memory that `owner` keeps allocated."""
    cdef vector[cnp.npy_intp] lengths = shape, steps = strides or ()
    cdef cnp.dtype element = np.dtype(dtype)
    Py_INCREF(element)  # NumPy takes it.
    # Given no address, it would allocate.
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, element, lengths.size(), lengths.data(),
        steps.data() if strides else NULL, <void*>(address or 16),
        0 if readonly else cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(array, (owner,))  # NumPy would look through an array to its own base.
    return array


cdef Py_ssize_t _axes_left(tuple parts, Py_ssize_t ndim) except -1:
    cdef Py_ssize_t used = 0, ellipses = 0
    for part in parts:
        if part is Ellipsis:
            ellipses += 1
        elif part is not None:
            used += 1
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > ndim:
        raise IndexError(f"too many indices: the array has {ndim} dimensions, and got {used}")
    return ndim - used


cdef Py_ssize_t _position(object part, object length, Py_ssize_t axis) except -1:
    if type(part) is not int:
        if isinstance(part, bool) or not isinstance(part, (int, np.integer)):
            raise TypeError(
                f"a device array takes integers, slices, ... and None as indices, "
                f"not {type(part).__name__}"
            )
        part = operator.index(part)
    if not -length <= part < length:
        raise IndexError(f"index {part} is out of bounds for axis {axis} with size {length}")
    return part % length


cdef object _impossible(address, shape, strides):
    return ValueError(f"no memory has the shape {shape} and the strides {strides} at {address:#x}")
