"""Proves that all of a batch ran, on a driver that may stop it and report nothing.

On Metal each pass is a command buffer of its own, as are the copies between two passes and the
writes ahead of a submit. Any of them may be stopped while the next still runs, so one write at the
end would prove little. Each hands a count on instead, and the last one's is read back.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Final

import numpy as np
from numpy.typing import NDArray

from ..._errors import DeviceLostError
from .memory import Place
from .recipe import Recipe

if TYPE_CHECKING:
    from .batches import Landing
    from .driver import Encoder, Gpu

_ADD_ONE: Final = Recipe(
    """@group(0) @binding(0) var<storage, read_write> count: u32;
    @group(0) @binding(1) var<storage, read_write> copied: u32;
    @compute @workgroup_size(1) fn main() { count = copied + 1; }""",
    "main",
    storage=(0, 1),
)


class Receipts:
    """Belongs to a queue's thread. Counts only rise, so one that is left over is never right."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._count, self._copied = gpu.buffer(4), gpu.buffer(4)
        self._pipeline = gpu.build(_ADD_ONE)
        self._group = gpu.bind(self._pipeline, [(self._count, 0, 4), (self._copied, 0, 4)])
        #: Of the open batch: the count that it starts from, and the one that it has reached.
        self._first = self._last = 1

    def before_pass(self, encoder: Encoder) -> None:
        encoder.copy(self._copied, 0, self._count, 0, 4)

    def last_in_pass(self, encoder: Encoder) -> None:
        encoder.dispatch(self._pipeline, self._group, (1, 1, 1))
        self._last += 1

    def close(self, encoder: Encoder) -> tuple[Place, Landing]:
        """End a batch. Return the word for it to read back last, and what checks that."""
        encoder.end_pass()
        self._gpu.write(self._count, 0, memoryview(_word(self._first)))
        check = partial(_check, _word(self._last))
        self._first = self._last = self._last + 1
        return Place(self._count, 0), check


def _word(count: int) -> bytes:
    return (count % 2**32).to_bytes(4, "little")


def _check(expected: bytes, data: NDArray[np.uint8]) -> None:
    if data[:4].tobytes() != expected:
        raise DeviceLostError(
            "the system stopped its work halfway, as it does when a kernel holds up the display; "
            "split long kernels into shorter launches, and open a new scheduler"
        )
