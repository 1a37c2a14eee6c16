# The arrays among a task's arguments, and how the task uses them.

cimport cython

from streamsched._arrays.native cimport view_of
from streamsched._engine.native cimport Access
from streamsched._plan cimport excludes, reads, writes

import numpy as np

from .._arrays import Operand, alias, is_foreign_device_array, library_of, located
from .._torch import Loans, tensors

cdef int _UPDATE = <int>reads | <int>writes | <int>excludes


@cython.final
cdef class Arguments(Converter):
    """Adds the arrays that it is shown to a row's open step."""

    def __init__(self, RuntimeBase runtime not None, Row row not None, str call not None):
        self.runtime, self.row, self.call = runtime, row, call

    cpdef View add(self, array, label, mode):
        """With no `mode`, it is read, and written unless that is forbidden."""
        cdef bint is_ours = isinstance(array, ArrayBase)
        cdef int bits = _UPDATE
        if mode is not None:
            bits = mode
        elif (<ArrayBase>array)._readonly if is_ours else not cnp.PyArray_ISWRITEABLE(array):
            bits = reads
        cdef View view = view_of(self.runtime, self.call, label, array, bits)
        self._add_view(view, bits, label, array)
        if is_ours and self.hint is None:
            self.hint = (<ArrayBase>array)._state
        return view

    cdef int _add_view(self, View view, int mode, label, keeper) except -1:
        view.touch(self.row, mode)
        if self.row.operands is not None:
            self.row.operands.append(tuple.__new__(Operand, (view, mode, label)))
            self.row.kept.append(keeper)
        return 0

    cdef int _add_object(self, thing, mode) except -1:
        cdef Access token = self.runtime.objects.token(thing, mode is None or mode & writes)
        return self.row.touch_place(token.native.place, token.native.mode, thing)

    def add_operand(self, operand, keeper):
        self._add_view(operand.view, operand.mode, operand.label, keeper)

    cpdef int add_uses(self, uses) except -1:
        if uses is None:
            return 0
        given, mode = unmarked(uses)
        for one in given if isinstance(given, (list, tuple)) else (given,):
            one, own = unmarked(one, mode) if type(one) is Declared else (one, mode)
            if isinstance(one, (ArrayBase, cnp.ndarray, tuple)):
                continue
            if is_container(one):  # A function may change what it holds.
                self._add_object(one, own)
            elif np.isscalar(one):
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
        elif isinstance(leaf, Placeholder):
            raise not_an_array(f"{self.call}: {spot}", leaf)
        elif isinstance(leaf, Future):
            return leaf if self._in_result else self._add_task(leaf, spot)
        elif not self._add_foreign(leaf, spot) and (self._in_uses or spot.mode is not None):
            self._add_object(leaf, spot.mode)
        return leaf

    cdef bint _add_foreign(self, leaf, Spot spot) except -1:
        """Return whether it is another library's array."""
        cdef int mode = _UPDATE if spot.mode is None else spot.mode
        cdef bint is_tensor = tensors.is_tensor(leaf)
        # Nobody could tell who has changed a result, since not all of its takers know it yet.
        if is_tensor and self.is_function and not self._in_result:
            self.loans = self.loans or Loans(self.call)
            self.loans.add(leaf, spot, mode & writes)
        if is_tensor and not tensors.is_dense(leaf):
            return False
        if is_tensor and leaf.is_cpu:
            self.add(tensors.array_over(leaf, True), spot, mode)
            return True
        library = library_of(leaf)
        if library is None and not is_foreign_device_array(leaf):
            return False
        if not self.is_function:
            raise not_an_array(f"{self.call}: {spot}", leaf)
        try:
            if library is None:
                leaf, ready = alias(self.runtime, leaf)
                state, view = leaf._state, leaf._view
                self.row.after += () if ready is None else (ready,)
            else:
                state, view = located(self.runtime, library, leaf)
                self.sources = {*(self.sources or ()), (library, state.number)}
        except (TypeError, ValueError, BufferError) as error:
            error.add_note(f"That is {spot}, in {self.call}.")
            raise
        self._add_view(view, mode, spot, leaf)
        self.hint = self.hint or state
        return True

    cdef object _add_task(self, Future task, Spot spot):
        """Return its result if that is there, and else the task."""
        if task._runtime is not self.runtime:
            raise ValueError(f"{self.call}: {spot} is another scheduler's task; await it first")
        self._add_object(task, spot.mode)
        if not self.is_function:
            raise TypeError(f"{self.call}: {spot} is a task; name it in after=")
        if task.finished and task._failure is None:
            self._in_result = True
            transform(task.value, self, f"the result of {spot}", spot.mode)
            self._in_result = False
            return task.value
        if self.row.reusable or not task.counted:
            raise ValueError(
                f"{self.call}: {spot} is a task, and a graph passes no results; write to an array"
            )
        self.tasks = self.tasks or []
        self.tasks.append((task, spot.mode != <int>reads))
        return task


cdef Arguments new_arguments(RuntimeBase runtime, Row row, str call):
    cdef Arguments found = Arguments.__new__(Arguments)
    found.runtime, found.row, found.call = runtime, row, call
    return found
