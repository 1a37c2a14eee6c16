"""What every task needs of an array. Its members are private, since `Array` inherits them."""

cimport cython
from libc.stdint cimport int64_t

from streamsched._engine.native cimport Tracker, instantiate
from streamsched._memory.native cimport host_view, packed_view
from streamsched._plan cimport Place, Ref, Region, writes

from . import tensors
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


cpdef View view_of_host(RuntimeBase runtime, cnp.ndarray array):
    """Where a device's memory is the host's, a NumPy array may be an export of one of ours."""
    cdef Tracker tracker = runtime.address_tracker
    cdef Ref[Place] first
    if runtime.own_addresses is not None and runtime.own_addresses._items:
        first = Ref[Place](new Place(tracker.native, Region(<int64_t>cnp.PyArray_DATA(array), 1)))
        for entry in runtime.own_addresses.at(first.get()):
            tracker = entry.extent.tracker
    return host_view(array, tracker)
