"""What lies behind an address that a kernel is given."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

import numpy as np

from .._engine import READ, UPDATE
from .._memory import Allocation, Extent, View
from .._runtime import Runtime
from .operand import Operand

_BYTE: Final = np.dtype(np.uint8)


def reached(runtime: Runtime, address: int, label: str) -> Iterator[tuple[Operand, Extent, object]]:
    """Yield all that a kernel can get to through an address, each with what keeps it."""
    for keeper, extent in runtime.addresses.find(address):
        shape = (extent.stop - extent.start,)
        owner = None if isinstance(keeper, Allocation) else keeper
        view = View(extent.start, shape, None, _BYTE, extent.device, extent.tracker, owner)
        yield Operand(view, READ if extent.is_readonly else UPDATE, label), extent, keeper
