"""The arrays among a task's arguments, and how the task uses them."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .._arrays import Array, Operand, checked_dtype, is_foreign_device_array
from .._engine import READ, UPDATE, WRITES, Access
from .._memory import host_view
from .._runtime import Context, DeviceState
from .binder import Declared
from .refusals import not_an_array, refuse_array

_PLAIN: Final = frozenset({int, float, bool, str, bytes, type(None)})


def operand(context: Context, call: str, label: str, value: Any, mode: int) -> Operand:
    """Check one array, on a device or on the host."""
    if isinstance(value, Array):
        refuse_array(context, f"{call}: {label}", value, mode)
        return Operand(value._view, mode, label, value._allocation is not None)
    if not isinstance(value, np.ndarray):
        raise not_an_array(f"{call}: {label}", value)
    if mode & WRITES and not value.flags.writeable:
        raise ValueError(f"{call}: {label} is read-only")
    return Operand(host_view(value, context.runtime.host_tracker), mode, label)


def copyable(context: Context, call: str, label: str, value: Any, mode: int) -> Operand:
    """Like `operand`, for an array whose bytes are to be moved."""
    if isinstance(value, Declared):
        if value.mode != mode:
            raise ValueError(f"{call}: {label} cannot be marked so; it needs no mark")
        value = value.value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{call}: {label} would lose its mask; pass array.filled()")
    result = operand(context, call, label, value, mode)
    checked_dtype(result.view.dtype)
    return result


class Arguments:
    """The arguments of a user's function, with the marks taken off and the arrays found."""

    def __init__(self, context: Context, call: str, args: tuple[Any, ...]) -> None:
        self._context = context
        self._call = call
        self._entered: set[int] = set()
        self.operands: list[Operand] = []
        self.states: dict[DeviceState, None] = {}
        self.bare = [self._scan(arg, f"argument {n}", None) for n, arg in enumerate(args, 1)]

    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for one in self.operands for access in one.view.accesses(one.mode))

    def _scan(self, value: Any, label: str, mode: int | None) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, Declared):
            return self._scan(value.value, label, value.mode)
        if isinstance(value, Array | np.ndarray):
            if isinstance(value, Array):
                self.states[value._state] = None
            if mode is None:
                frozen = value._readonly if isinstance(value, Array) else not value.flags.writeable
                mode = READ if frozen else UPDATE
            self.operands.append(operand(self._context, self._call, label, value, mode))
        elif isinstance(value, list | tuple):
            return self._scan_sequence(value, label, mode)
        elif is_foreign_device_array(value):
            raise not_an_array(f"{self._call}: {label}", value)
        return value

    def _scan_sequence(self, value: Any, label: str, mode: int | None) -> Any:
        if id(value) in self._entered:
            return value
        self._entered.add(id(value))
        items = [self._scan(item, label, mode) for item in value]
        self._entered.remove(id(value))
        # The function gets the caller's own list, which it may fill, unless marks came off.
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
