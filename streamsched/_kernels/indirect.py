"""Any argument of a kernel but an `Array` or a usual number, and the memory that it leads to."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .._arrays import Array, Placeholder, reached
from .._compile import Parameter
from .._containers import Arguments, unmarked
from .._engine import READ, Tracker
from .._memory import View, host_view
from .._runtime import DeviceState
from .._torch import tensors
from . import parameters

_POINTER: Final = np.dtype(np.uint64)


def resolve(found: Arguments, parameter: Parameter, label: str, given: Any) -> bytes | list[int]:
    """Return an argument's bytes, or for a list of arrays their addresses."""
    value, mode = unmarked(given)
    if isinstance(value, list | tuple) and (entry := parameter.entry) is not None:
        entries = (
            _packed(found, entry, f"{label}[{n}]", *unmarked(one, mode))
            for n, one in enumerate(value)
        )
        return [int.from_bytes(data, "little") for data in entries]
    return _packed(found, parameter, label, value, mode)


def upload_table(found: Arguments, state: DeviceState, addresses: list[int], priority: int) -> int:
    """Return where a list of addresses lies on a device. It goes up once, even for a graph."""
    if not addresses:
        return 0
    runtime = found.runtime
    block = runtime.scratch[state.number].allocate(8 * len(addresses))
    table = View(block.address, (len(addresses),), None, _POINTER, state.number, block.tracker)
    source = host_view(np.array(addresses, _POINTER), Tracker())
    runtime.engine.submit(
        "table", [runtime.copier.plan_snapshot(table, source, "table")], (), priority
    )
    found.row.touch_ends(table.access(READ))
    if found.row.watched:
        found.row.kept.append(block)
    return block.address


def _packed(
    found: Arguments, parameter: Parameter, label: str, value: Any, mode: int | None
) -> bytes:
    runtime, title = found.runtime, f"{found.call}: {label}"
    if isinstance(value, Placeholder):
        raise value._refusal(title)
    if tensors.is_on_host(value) and value.ndim:
        value = tensors.host_array(value, found.call, label, written=True)
    if isinstance(value, Array) or (
        parameters.takes_arrays(parameter) and _is_pinned(found, value)
    ):
        view = found.add(value, label, parameters.mode_of(parameter) if mode is None else mode)
        parameters.check_pointer(parameter, view, title)
        if isinstance(value, Array):
            found.require(value._state)
        return (view.address if view.nbytes else 0).to_bytes(8, "little")
    data = parameters.packed(parameter, value, title)
    for address in parameters.words_in(parameter, value, data):
        for operand, extent, keeper in reached(
            runtime, address, f"the array at an address in {label}"
        ):
            found.add_operand(operand, keeper)
            if found.hint is None and extent.home is not None:
                found.hint = runtime.states[extent.home]
    return data


def _is_pinned(found: Arguments, value: object) -> bool:
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        return False
    address = host_view(value, Tracker()).address
    return found.runtime.pinned.holds(address, address + 1)
