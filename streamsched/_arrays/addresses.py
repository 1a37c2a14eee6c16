"""Arrays' addresses: letting them out, and knowing them again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from .._engine import READ, UPDATE
from .._memory import Allocation, Extent, View, host_view
from .._runtime import Context
from . import dlpack
from .borrowed import Borrowed
from .operand import Operand

if TYPE_CHECKING:
    from .array import Array

_BYTE: Final = np.dtype(np.uint8)


def publish(array: Array) -> int:
    """Return an array's address, by which all its memory can be found from now on."""
    view, state = array._view, array._state
    if not view.nbytes:
        return 0
    tracker, owner = view.tracker, view.owner
    bounds = owner.bounds if isinstance(owner, Borrowed) else (tracker.start, tracker.stop)
    extent = Extent(*bounds, tracker, view.device, state.number, array._readonly)
    # A mirror's memory has no keeper: it is only lent to a function, and may be given away already.
    if (keeper := array._allocation or owner) is not None:
        state.context.runtime.addresses.add(keeper, extent)
    return view.address


def reached(context: Context, address: int, label: str) -> Iterator[tuple[Operand, Extent, object]]:
    """Yield all that a kernel can get to through an address, each with what keeps it."""
    for keeper, extent in context.runtime.addresses.find(address):
        pooled = isinstance(keeper, Allocation)
        shape, owner = (extent.stop - extent.start,), None if pooled else keeper
        view = View(extent.start, shape, None, _BYTE, extent.device, extent.tracker, owner)
        yield Operand(view, READ if extent.readonly else UPDATE, label, pooled), extent, keeper


def view_of_host(context: Context, array: NDArray[Any]) -> View:
    """Where a device's memory is the host's, a NumPy array may be an export of one of ours."""
    runtime = context.runtime
    view = host_view(array, runtime.address_tracker)
    shared = runtime.backend.dlpack_type == dlpack.CPU
    tracker = runtime.addresses.tracker_at(view.address) if shared else None
    return view if tracker is None else host_view(array, tracker)
