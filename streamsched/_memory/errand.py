"""The device work of a host job."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable
from typing import Final

from .._backends import Command
from .._engine import MAX_WEIGHT, Engine, Future, Route, Step

_BATCHES_AHEAD: Final = 4


class Errand:
    """Only the job's worker uses it.

    Leaving the `with` block waits for all of it, so that the job's memory outlives it.
    """

    def __init__(self, engine: Engine, name: str, keep: object = None) -> None:
        """`keep` outlives the work even if a fault, or closing, cuts that wait short."""
        self._keep = keep
        self._engine = engine
        self._name = name
        self._started: deque[Future] = deque()

    def __enter__(self) -> Errand:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The first error is the cause. Later batches only repeat it, as a `DependencyError`.
        while self._started:
            try:
                self._engine.block(self._started.popleft())
            except BaseException as failure:
                error = error or failure
        if error is not None:
            raise error

    def start(self, commands: Iterable[Command], device: int, route: Route) -> Future | None:
        """Submit any number of commands, in order. Return the last future, for `wait`."""
        future = None
        source = iter(commands)
        while batch := list(itertools.islice(source, MAX_WEIGHT)):
            step = Step(commands=batch, device=device, route=route, keep=self._keep)
            future = self._engine.submit(self._name, [step], [future] if future else ())
            self._started.append(future)
            if len(self._started) > _BATCHES_AHEAD:
                self._engine.block(self._started.popleft())
        return future

    def wait(self, future: Future | None) -> None:
        if future is not None:
            self._engine.block(future)
