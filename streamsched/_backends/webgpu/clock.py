"""Takes times on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

import numpy as np

from .recipe import Recipe

if TYPE_CHECKING:
    from .driver import Encoder, Gpu

#: The most times that one submit takes.
MAX_TIMED: Final = 128
#: For a timed pass to run. A driver may leave out an empty one, with its timestamp.
_NOTHING: Final = Recipe("@compute @workgroup_size(1) fn main() {}", "main")


class Clock:
    """Belongs to a queue's thread. One submit's times are read before the next is made."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._timestamps = gpu.timestamps(MAX_TIMED)
        self._resolved = gpu.buffer(8 * MAX_TIMED, "timestamps")
        self._pipeline = gpu.build(_NOTHING)
        self._group = gpu.bind(self._pipeline, ())

    def runs(self) -> bool:
        """Some drivers offer timestamps, and give only zeros. This waits for the device."""
        encoder = self._gpu.encoder()
        self.take(encoder, 0)
        self._gpu.submit(encoder)
        self._gpu.read(self._resolved, 8)  # Only to wait.
        return self.read(1) != [0]

    def take(self, encoder: Encoder, index: int) -> None:
        encoder.begin_timed_pass(self._timestamps, index)
        encoder.dispatch(self._pipeline, self._group, (1, 1, 1))
        encoder.end_pass()

    def read(self, count: int) -> list[float]:
        """Return the times that a submit took, in seconds.

        It must have ended. Until then Metal resolves them as zeros, even in a later submit.
        """
        gpu, encoder = self._gpu, self._gpu.encoder()
        encoder.resolve(self._timestamps, count, self._resolved)
        gpu.submit(encoder)
        ticks = np.frombuffer(gpu.read(self._resolved, 8 * count), np.uint64)
        return [tick * gpu.seconds_a_tick for tick in ticks.tolist()]
