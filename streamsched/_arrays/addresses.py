"""Arrays' addresses: letting them out, and knowing them again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

import numpy as np

from .._engine import READ, UPDATE
from .._memory import Allocation, Extent, View
from .._runtime import Runtime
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
        state.runtime.addresses.add(keeper, extent)
    return view.address


def reached(runtime: Runtime, address: int, label: str) -> Iterator[tuple[Operand, Extent, object]]:
    """Yield all that a kernel can get to through an address, each with what keeps it."""
    for keeper, extent in runtime.addresses.find(address):
        shape = (extent.stop - extent.start,)
        owner = None if isinstance(keeper, Allocation) else keeper
        view = View(extent.start, shape, None, _BYTE, extent.device, extent.tracker, owner)
        yield Operand(view, READ if extent.readonly else UPDATE, label), extent, keeper
