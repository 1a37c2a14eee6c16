# The arrays among a task's arguments, and how the task uses them.

cimport cython

from streamsched._arrays.native cimport view_of
from streamsched._plan cimport excludes, reads, writes

import numpy as np

from .._arrays import Operand, is_foreign_device_array


@cython.final
cdef class Arguments(Converter):
    """Adds the arrays that it is shown to a row's open step."""

    def __init__(self, RuntimeBase runtime not None, Row row not None, str call not None):
        self.runtime, self.row, self.call = runtime, row, call

    cpdef View add(self, array, label, mode):
        """With no `mode`, it is read, and written unless that is forbidden."""
        cdef bint is_ours = isinstance(array, ArrayBase)
        cdef int bits = <int>reads | <int>writes | <int>excludes
        if mode is not None:
            bits = mode
        elif (<ArrayBase>array)._readonly if is_ours else not cnp.PyArray_ISWRITEABLE(array):
            bits = reads
        cdef View view = view_of(self.runtime, self.call, label, array, bits)
        view.touch(self.row, bits)
        if self.row.operands is not None:
            self.row.operands.append(Operand(view, bits, label))
            self.row.kept.append(array)
        if is_ours and self.hint is None:
            self.hint = (<ArrayBase>array)._state
        return view

    def add_operand(self, operand, keeper):
        (<View?>operand.view).touch(self.row, operand.mode)
        if self.row.operands is not None:
            self.row.operands.append(operand)
            self.row.kept.append(keeper)

    cpdef int add_uses(self, uses) except -1:
        if uses is None:
            return 0
        given = (<Declared>uses).value if type(uses) is Declared else uses
        for one in given if isinstance(given, (list, tuple)) else (given,):
            if not isinstance(one, (ArrayBase, cnp.ndarray, Declared)) and np.isscalar(one):
                raise not_an_array(f"{self.call}: each of uses", one)
        self._in_uses = True
        transform(uses, self, "uses")
        self._in_uses = False
        return 0

    cpdef int require(self, DeviceState state) except -1:
        if self.home is None:
            self.home = state
        elif self.home is not state:
            self.rival = state
        return 0

    cpdef DeviceState state(self, Scope scope):
        """Return where the task runs."""
        if self.rival is not None:
            names = f"{self.home.device} and {self.rival.device}"
            raise ValueError(f"{self.call}: its arrays are on {names}; copy them to one device")
        if self.home is not None:
            return self.home
        return scope.state if scope.chosen or self.hint is None else self.hint

    cdef object convert(self, object leaf, Spot spot):
        if isinstance(leaf, ArrayBase):
            if not (spot.loose or self._in_uses):
                self.require((<ArrayBase>leaf)._state)
            # Another scheduler's may pass in a mapping, since that orders its own exports.
            if not spot.loose or self._in_uses or (<ArrayBase>leaf)._state.runtime is self.runtime:
                self.add(leaf, spot, spot.mode)
        elif isinstance(leaf, cnp.ndarray):
            self.add(leaf, spot, spot.mode)
        elif tensors.is_on_host(leaf):
            self.add(tensors.extent(leaf), spot, spot.mode)
        elif isinstance(leaf, Placeholder) or (
            not spot.loose and (self._in_uses or is_foreign_device_array(leaf))
        ):
            raise not_an_array(f"{self.call}: {spot}", leaf)
        return leaf


cdef Arguments new_arguments(RuntimeBase runtime, Row row, str call):
    cdef Arguments found = Arguments.__new__(Arguments)
    found.runtime, found.row, found.call = runtime, row, call
    return found
