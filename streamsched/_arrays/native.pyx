"""What every task needs of an array. Its members are private, since `Array` inherits them."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t

from streamsched._engine.native cimport RegionSet, Tracker, instantiate, tracker_of
from streamsched._memory.native cimport AddressBook, Extent, host_view, packed_view
from streamsched._plan cimport Place, Ref, Region, writes

import numpy as np

from .._memory import EXTENSIONS, ndarray_at
from .._torch import tensors
from .borrowed import Borrowed
from .refusals import not_an_array

cnp.import_array()


cdef class ArrayBase:
    def __init__(
        self, DeviceState state not None, View view not None, Allocation allocation=None,
        bint readonly=False,
    ):
        self._state, self._view = state, view
        self._allocation, self._readonly = allocation, readonly

    @cython.binding(True)
    def _index(self, key):
        return self._with(self._view.index(key))

    cpdef ArrayBase _with(self, View view):
        cdef ArrayBase array = instantiate(type(self))
        array._state, array._view = self._state, view
        array._allocation, array._readonly = self._allocation, self._readonly
        array._export = self._export
        return array


cpdef ArrayBase packed_array(
    object kind, DeviceState state, Allocation allocation, tuple shape, cnp.dtype dtype, int device
):
    cdef ArrayBase array = instantiate(kind)
    array._state, array._allocation, allocation.dtype = state, allocation, dtype
    array._view = packed_view(
        allocation.held.block.address, shape, dtype, device, allocation.held.tracker
    )
    return array


cpdef View view_of(RuntimeBase runtime, str call, label, value, int mode):
    """Check that a task can use an array, on a device or on the host, in some way."""
    if isinstance(value, ArrayBase):
        if (<ArrayBase>value)._state.runtime is not runtime:
            raise ValueError(
                f"{call}: {label} belongs to another scheduler; pass sched.wrap(array)"
            )
        if mode & writes and (<ArrayBase>value)._readonly:
            raise ValueError(f"{call}: {label} is read-only")
        return (<ArrayBase>value)._view
    if not isinstance(value, cnp.ndarray):
        if not tensors.is_on_host(value):
            raise not_an_array(f"{call}: {label}", value)
        value = tensors.host_array(value, call, label, mode & writes != 0)
    if mode & writes and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value):
        raise ValueError(f"{call}: {label} is read-only")
    return view_of_host(runtime, value)


def publish(ArrayBase array not None):
    """Return an array's address, by which all its memory can be found from now on."""
    cdef View view = array._view
    if not view.nbytes:
        return 0
    cdef Tracker tracker = tracker_of(view._tracker)
    is_borrowed = isinstance(view.owner, Borrowed)
    start, stop = view.owner.bounds if is_borrowed else (tracker.start, tracker.stop)
    extent = Extent(start, stop, tracker, view.device, array._state.number, array._readonly)
    # A mirror's memory has no keeper: it is only lent to a function, and may be given away already.
    if (keeper := array._allocation or view.owner) is not None:
        (<AddressBook>array._state.runtime.addresses).add(keeper, extent)
    return view.address


cdef bint is_exported(RuntimeBase runtime, View view) except -1:
    """Whether some host memory is an export of ours, and so has another tracker."""
    cdef RegionSet own = runtime.own_addresses
    return own is not None and own.native.meets(view.place.get()[0])


cpdef View view_of_host(RuntimeBase runtime, cnp.ndarray array):
    """Where a device's memory is the host's, a NumPy array may be an export of one of ours."""
    cdef Tracker tracker = runtime.address_tracker
    cdef Ref[Place] first
    if runtime.own_addresses is not None and runtime.own_addresses._items:
        first = Ref[Place](new Place(tracker.native, Region(<int64_t>cnp.PyArray_DATA(array), 1)))
        for entry in runtime.own_addresses.at(first.get()):
            tracker = entry.extent.tracker
    return host_view(array, tracker)


#: The start of DLPack's tensor, which in a versioned capsule comes after a header.
cdef struct _Tensor:
    void* data
    int32_t device_type, device_id, ndim
    uint8_t code

cdef size_t _HEADER = 32
cdef int _CPU = 1


cpdef object make_capsule(View view, owner, int kind, int index, bint versioned, bint readonly):
    """NumPy builds it and frees it, so no Python callback has to survive exit."""
    cdef cnp.dtype dtype = view.dtype
    cdef int code = -1
    if not cnp.PyDataType_ISNUMBER(dtype):
        if (code := EXTENSIONS.get(dtype.name, -1)) < 0:
            raise BufferError(f"DLPack has no dtype {dtype}; export array.view('uint8')")
        dtype = np.dtype(f"=u{dtype.itemsize}")
    # It lies about where the memory is, but nothing reads through it.
    carrier = ndarray_at(view.address, view.shape, view._strides, dtype, owner, readonly)
    capsule = carrier.__dlpack__(max_version=(1, 0)) if versioned else carrier.__dlpack__()
    cdef char* start = <char*>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
    cdef _Tensor* tensor = <_Tensor*>(start + (_HEADER if versioned else 0))
    tensor.device_type, tensor.device_id = kind, index
    if code >= 0:
        tensor.code = code
    if not view.nbytes and kind != _CPU:
        tensor.data = NULL
    return capsule
