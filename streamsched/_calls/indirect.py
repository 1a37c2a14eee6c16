"""The memory that a kernel reaches other than through an `Array` given for a pointer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from .._arrays import Array, reached, tensors
from .._backends import Parameter
from .._engine import READ, Access, Tracker
from .._memory import View, host_view
from .._runtime import Context, DeviceState, Scope
from . import parameters
from .containers import unmarked
from .operands import Arguments

_POINTER: Final = np.dtype(np.uint64)


def is_direct(slots: Sequence[tuple[Parameter, str]], args: Sequence[Any]) -> bool:
    """Whether a launch has only arrays and numbers, and so reaches nothing else."""
    for (parameter, _), arg in zip(slots, args, strict=False):
        if not (
            isinstance(arg, Array) or (type(arg) in (int, float) and parameter.kind == "scalar")
        ):
            return False
    return True


class Indirect(Arguments):
    """Turns pinned arrays and lists of arrays into addresses, and follows those in structs."""

    def __init__(
        self,
        context: Context,
        scope: Scope,
        name: str,
        slots: Sequence[tuple[Parameter, str]],
        args: Sequence[Any],
        uses: Any,
    ) -> None:
        """`slots` are the kernel's parameters, with their labels."""
        super().__init__(context, name, uses)
        self._tables: dict[int, list[int]] = {}
        self._uploads: list[tuple[View, list[int]]] = []
        self.args = list(args)
        if len(slots) == len(args):  # Else the binder says what is wrong.
            for place, (parameter, label) in enumerate(slots):
                self._resolve(place, parameter, label)
        direct = (unmarked(arg)[0] for arg in args)
        first = next((one for one in direct if isinstance(one, Array)), None)
        if first is not None and self.homes and first._state.context is context:
            self.homes[first._state] = None
        self.home = self.state(scope)
        for place, addresses in self._tables.items():
            self.args[place] = self._allocate(self.home, addresses)

    def upload_tables(self) -> tuple[Access, ...]:
        """Return how the launch reads them. They go up once, even for a graph."""
        runtime = self._context.runtime
        for table, addresses in self._uploads:
            source = host_view(np.array(addresses, _POINTER), Tracker())
            step = runtime.copier.plan_snapshot(table, source, "table")
            runtime.engine.submit("table", [step], (), self._context.scope.priority)
        return tuple(access for table, _ in self._uploads for access in table.accesses(READ))

    def _resolve(self, place: int, parameter: Parameter, label: str) -> None:
        value, mode = self._unmarked(self.args[place], None, label)
        if isinstance(value, list | tuple) and parameter.entry is not None:
            self._tables[place] = [
                self._entry(parameter.entry, one, mode, f"{label}[{n}]")
                for n, one in enumerate(value)
            ]
        elif self._is_pinned(value) and parameters.takes_arrays(parameter):
            self.args[place] = parameters.Address(self._point(parameter, value, mode, label))
        elif parameter.kind in ("struct", "untyped") and not isinstance(value, Array):
            data = parameters.packed(parameter, value, f"{self._call}: {label}")
            for address in parameters.words_in(parameter, value, data):
                self._follow(address, f"the array at an address in {label}")

    def _unmarked(self, value: Any, mode: int | None, label: str) -> tuple[Any, int | None]:
        value, mode = unmarked(value, mode)
        if tensors.is_on_host(value) and value.ndim:
            value = tensors.host_array(value, self._call, label, written=True)
        return value, mode

    def _is_pinned(self, value: object) -> bool:
        if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
            return False
        view = host_view(value, Tracker())
        return self._context.runtime.pinned.holds(view.address, view.address + 1)

    def _entry(self, parameter: Parameter, value: object, mode: int | None, label: str) -> int:
        value, mode = self._unmarked(value, mode, label)
        if isinstance(value, Array) or self._is_pinned(value):
            return self._point(parameter, value, mode, label)
        data = parameters.packed(parameter, value, f"{self._call}: {label}")  # Only None passes.
        return int.from_bytes(data, "little")

    def _point(self, parameter: Parameter, array: Any, mode: int | None, label: str) -> int:
        view = self.add(array, label, parameters.mode_of(parameter) if mode is None else mode).view
        parameters.check_pointer(parameter, view, f"{self._call}: {label}")
        if isinstance(array, Array):
            self.homes[array._state] = None
        return view.address if view.nbytes else 0

    def _follow(self, address: int, label: str) -> None:
        for operand, extent, keeper in reached(self._context, address, label):
            self.operands.append(operand)
            self.kept.append(keeper)
            if self.hint is None and extent.home is not None:
                self.hint = self._context.states[extent.home]

    def _allocate(self, state: DeviceState, addresses: list[int]) -> parameters.Address:
        if not addresses:
            return parameters.Address(0)
        block = self._context.runtime.scratch[state.number].allocate(8 * len(addresses))
        table = View(block.address, (len(addresses),), None, _POINTER, state.number, block.tracker)
        self.kept.append(block)
        self._uploads.append((table, addresses))
        return parameters.Address(block.address)
