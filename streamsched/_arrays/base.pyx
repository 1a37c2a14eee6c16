"""What every task needs of an array. Its members are private, since `Array` inherits them."""

from streamsched._engine.future cimport instantiate
from streamsched._memory.view cimport packed_view


cdef class ArrayBase:
    def __init__(
        self, DeviceState state not None, View view not None, Allocation allocation=None,
        bint readonly=False,
    ):
        self._state, self._view = state, view
        self._allocation, self._readonly = allocation, readonly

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
