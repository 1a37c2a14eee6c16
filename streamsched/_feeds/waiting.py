"""The requests that wait for a batch, and which of them go next."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Final

from .._engine import PRIORITIES, Future

#: A priority that has been passed so often goes next, as a task does.
_PATIENCE: Final = 16


@dataclass(eq=False, slots=True)
class Request:
    #: Its layout and the user's key. Only requests with the same one share a batch.
    kind: tuple[Any, Hashable]
    parts: list[Any]
    size: int
    priority: int
    #: What says where it is. That keeps its batcher alive.
    explainer: Callable[[Request], str]
    task: Any = None
    #: The tasks of its batch, once it is in one.
    batch: list[Future] | None = None

    def explain(self) -> str:
        return self.explainer(self)


class Waiting:
    """Any thread may add to `arrivals`. The rest is for whoever is closing a batch."""

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self.arrivals: deque[Request] = deque()
        #: For each priority, a line for each kind. The kinds take turns.
        self._lines: list[OrderedDict[object, deque[Request]]] = [OrderedDict() for _ in PRIORITIES]
        self._passed = [0] * len(PRIORITIES)

    def __bool__(self) -> bool:
        return bool(self.arrivals) or any(self._lines)

    def take(self, unwanted: list[Future]) -> list[Request]:
        """Return a batch, which may be empty. Those that were given up go to `unwanted`."""
        while self.arrivals:
            request = self.arrivals.popleft()
            lines = self._lines[request.priority]
            (lines.get(request.kind) or lines.setdefault(request.kind, deque())).append(request)
        busy = [level for level, lines in enumerate(self._lines) if lines]
        if not busy:
            return []
        first = next((level for level in busy if self._passed[level] >= _PATIENCE), busy[-1])
        self._passed = [
            n + 1 if at in busy and at != first else 0 for at, n in enumerate(self._passed)
        ]
        kind, batch, room = next(iter(self._lines[first])), [], self._max_size
        self._lines[first].move_to_end(kind)
        for level in dict.fromkeys([first, *reversed(busy)]):  # Others may fill it up.
            line = self._lines[level].get(kind)
            while line and line[0].size <= room:
                request = line.popleft()
                if request.task._finished or request.task._is_given_up:
                    unwanted.append(request.task)
                else:
                    batch.append(request)
                    room -= request.size
            if not line:
                self._lines[level].pop(kind, None)
        return batch
