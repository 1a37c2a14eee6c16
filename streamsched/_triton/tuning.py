"""Times launches, on copies of the arrays that they write."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from .._backends import Copy, Launch
from .._errors import ClosedError
from .._memory import View
from .._runtime import DeviceState
from .signature import Path

#: A copy lies like its array within so many bytes, which the compiler and the caches care about.
_ALIGNMENT: Final = 256
#: A launch is timed for about this long, within so many runs.
_SECONDS: Final = 0.025
_MAX_RUNS: Final = 20


class Written(NamedTuple):
    path: Path
    name: str
    view: View


class Stopwatch:
    """Only the thread of its stream uses it, while that stream is reserved."""

    def __init__(
        self,
        state: DeviceState,
        stream: Any,
        written: Sequence[Written],
        allocate: Callable[[int], int],
    ) -> None:
        self._engine, self._stream = state.runtime.engine, stream
        self._backend = state.runtime.backend
        #: The addresses to pass in place of the written arrays'.
        self.copies: dict[Path, int] = {}
        # Before every run, since a kernel may count on a lock or a counter starting at zero.
        self._refresh: list[Copy] = []
        for path, _, view in written:
            start, stop = view.bounds
            copy = allocate(stop - start + _ALIGNMENT) + start % _ALIGNMENT
            self.copies[path] = copy + view.address - start
            self._refresh.append(Copy(copy, state.number, start, view.device, stop - start))

    def seconds(self, launch: Launch | None) -> float:
        if launch is None:  # Its grid is empty, which says nothing about the next one.
            return math.inf
        first = self._shortest(launch, 1)
        runs = min(int(_SECONDS / max(first, 1e-6)), _MAX_RUNS)
        return self._shortest(launch, runs) if runs else first

    def _shortest(self, launch: Launch, runs: int) -> float:
        """Other streams' work, and a host that falls behind, only ever add time."""
        backend, stream = self._backend, self._stream
        with contextlib.ExitStack() as stack:

            def record() -> Any:
                event = backend.record(stream, timed=True)
                stack.callback(backend.recycle, event)
                return event

            spans = []
            for _ in range(runs):
                for copy in self._refresh:
                    backend.enqueue(stream, copy)
                start = record()
                backend.enqueue(stream, launch)
                spans.append((start, record()))
            while not backend.query(spans[-1][1]):
                if self._engine.fault is not None:
                    raise ClosedError("the scheduler ended while a kernel was being tuned")
                time.sleep(0.0005)
            return min(backend.elapsed(*span) for span in spans)
