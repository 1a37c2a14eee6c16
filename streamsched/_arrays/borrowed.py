"""Another library's memory, for as long as our arrays and tasks use it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._runtime import Consumers, Runtime


class Borrowed:
    """Keeps the memory allocated. Freeing it may wait for the device, so the janitor does."""

    #: As it was wrapped.
    bounds: tuple[int, int]
    dtype: np.dtype[Any]

    def __init__(self, runtime: Runtime, holders: object, on_host: bool) -> None:
        self._runtime = runtime
        self._holders = [holders]
        self._on_host = on_host
        self.consumers: Consumers | None = None

    def __del__(self) -> None:
        runtime = self._runtime
        if self.consumers is not None:
            runtime.janitor.put(partial(_let_go, runtime, self.consumers, self._holders))
        elif not self._on_host:
            runtime.janitor.put(self._holders.clear)


def _let_go(runtime: Runtime, consumers: Consumers, holders: list[object]) -> None:
    ends = consumers.settle()
    if ends is None:  # A stream is capturing, for who knows how long.
        runtime.parked.append(holders)
        return
    last = Borrowed(runtime, holders.pop(), on_host=False)
    for future in ends:
        runtime.engine.hold_until(future, last)
