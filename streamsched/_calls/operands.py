"""The arrays among a task's arguments, and how the task uses them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import (
    Array,
    Operand,
    Placeholder,
    checked_dtype,
    is_foreign_device_array,
    tensors,
    view_of_host,
)
from .._engine import READ, UPDATE, WRITES, Access
from .._mirrors import Mirror, mirror
from .._runtime import Context, DeviceState, Scope
from . import fields
from .containers import Spot, transform, unmarked
from .refusals import not_an_array, refuse_array


def operand(context: Context, call: str, label: object, value: Any, mode: int) -> Operand:
    """Check one array, on a device or on the host."""
    if isinstance(value, Array):
        refuse_array(context, call, label, value, mode)
        return Operand(value._view, mode, label, value._allocation is not None)
    if not isinstance(value, np.ndarray):
        if not tensors.is_on_host(value):
            raise not_an_array(f"{call}: {label}", value)
        value = tensors.host_array(value, call, label, bool(mode & WRITES))
    if mode & WRITES and not value.flags.writeable:
        raise ValueError(f"{call}: {label} is read-only")
    view = view_of_host(context, value)
    if context.mirrors is not None and context.scope.capture is None:
        context.mirrors.touch(view, mode)
    return Operand(view, mode, label)


def copyable(context: Context, call: str, label: object, value: Any, mode: int) -> Operand:
    """Like `operand`, for an array whose bytes are to be moved."""
    value, marked = unmarked(value, mode)
    if marked != mode:
        raise ValueError(f"{call}: {label} cannot be marked so; it needs no mark")
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{call}: {label} would lose its mask; pass array.filled()")
    result = operand(context, call, label, value, mode)
    checked_dtype(result.view.dtype)
    return result


def mirrored(context: Context, host: Any) -> Mirror:
    """Check the argument of `Scheduler.mirror`, and return its mirror."""
    if not isinstance(host, np.ndarray) and not tensors.is_on_host(host):
        raise TypeError(f"mirror takes a NumPy array or a memory map, not {type(host).__name__}")
    if not isinstance(host, np.ndarray):
        host = tensors.host_array(host, "mirror", "the array", written=True)
    view = copyable(context, "mirror", "the array", host, READ).view
    if fields.runs_to_write(host) is not None:
        raise ValueError("mirror takes whole records, not a view of some of their fields")
    # Where several elements are the same bytes, a copy of one would not see a write to another.
    repeats = any(n > 1 and not step for n, step in zip(view.shape, view.strides, strict=True))
    crowded = view.nbytes > view.bounds[1] - view.bounds[0]
    return mirror(context, view, repeats or crowded or not host.flags.writeable)


class Arguments:
    """The arrays that are found in a task's arguments and in its `uses`."""

    def __init__(self, context: Context, call: str, uses: Any) -> None:
        self._context = context
        self._call = call
        self.operands: list[Operand] = []
        #: The arrays, and whatever else keeps the operands' memory.
        self.kept: list[object] = []
        #: The devices that the task has to run on, and one that it had better.
        self.homes: dict[DeviceState, None] = {}
        self.hint: DeviceState | None = None
        if uses is not None:
            self._add_uses(uses)

    def bare(self, value: Any, label: str, mode: int | None = None) -> Any:
        """Find the arrays in an argument, and return it without its marks."""
        return transform(value, self._find, label, mode=mode)

    def add(self, array: Array | np.ndarray[Any, Any], label: object, mode: int | None) -> Operand:
        if mode is None:
            frozen = array._readonly if isinstance(array, Array) else not array.flags.writeable
            mode = READ if frozen else UPDATE
        self.operands.append(operand(self._context, self._call, label, array, mode))
        self.kept.append(array)
        if isinstance(array, Array) and self.hint is None:
            self.hint = array._state
        return self.operands[-1]

    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for one in self.operands for access in one.view.accesses(one.mode))

    def state(self, scope: Scope) -> DeviceState:
        """Return where the task runs."""
        if len(self.homes) > 1:
            names = " and ".join(str(state.device) for state in self.homes)
            raise ValueError(f"{self._call}: its arrays are on {names}; copy them to one device")
        default = scope.state if scope.chosen or self.hint is None else self.hint
        return next(iter(self.homes), default)

    def _find(self, value: Any, spot: Spot) -> Any:
        if isinstance(value, Array):
            if not spot.loose:
                self.homes[value._state] = None
            if not spot.loose or value._state.context is self._context:
                self.add(value, spot, spot.mode)
        elif isinstance(value, np.ndarray):
            self.add(value, spot, spot.mode)
        elif tensors.is_on_host(value):
            self.add(tensors.extent(value), spot, spot.mode)
        elif isinstance(value, Placeholder) or (not spot.loose and is_foreign_device_array(value)):
            raise not_an_array(f"{self._call}: {spot}", value)
        return value

    def _add_uses(self, uses: Any) -> None:
        def find(value: Any, spot: Spot) -> Any:
            if isinstance(value, Array | np.ndarray):
                self.add(value, spot, spot.mode)
            elif tensors.is_on_host(value):
                self.add(tensors.extent(value), spot, spot.mode)
            elif isinstance(value, Placeholder) or not spot.loose:
                raise not_an_array(f"{self._call}: {spot}", value)
            return value

        given, _ = unmarked(uses)
        items = given if isinstance(given, list | tuple) else [given]
        if (scalar := next((one for one in items if np.isscalar(one)), None)) is not None:
            raise not_an_array(f"{self._call}: each of uses", scalar)
        transform(uses, find, "uses")
