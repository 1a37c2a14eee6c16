"""The one way in for planned steps: into a capture, or through the checks to the engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays import Operand
from .._engine import ANY_STREAM, Future, Row, Step
from .._memory import paced
from .._runtime import Collector, Context, Scope, Task
from .checks import checked


class Captured(NamedTuple):
    name: str
    step: Step
    #: The places of the earlier tasks that it follows, whatever it touches.
    after: list[int]
    #: A graph keeps its arrays and kernels alive, as an unfinished task need not.
    arrays: tuple[Any, ...]


class Capture(Collector):
    def __init__(self) -> None:
        super().__init__()
        self.tasks: list[Captured] = []
        self.places: dict[Future, int] = {}
        self._last_on_stream: dict[int, int] = {}

    def add(self, future: Future, task: Captured, stream: int) -> None:
        if stream != ANY_STREAM:
            if stream in self._last_on_stream:
                task.after.append(self._last_on_stream[stream])
            self._last_on_stream[stream] = len(self.tasks)
        self.places[future] = len(self.tasks)
        self.tasks.append(task)


def submit(
    context: Context,
    scope: Scope,
    name: str,
    steps: list[Step],
    after: tuple[Future, ...],
    operands: Sequence[Operand] = (),
    arrays: Sequence[Any] = (),
    value: object = None,
) -> Task[Any]:
    """Submit one of the user's tasks. `operands` are for checks, and `arrays` for a capture."""
    capture = scope.capture
    if isinstance(capture, Capture):
        (step,) = steps
        task: Task[Any] = Task(name, context)
        places = [capture.places[future] for future in after]
        capture.add(task, Captured(name, step, places, tuple(arrays)), scope.stream)
        return task
    if context.check:
        steps = checked(context, scope, name, steps, operands)
    row = Row(context.engine.driver, paced(steps, scope.priority))
    return context.submit(name, row, scope, after or None, value)


def name_of(name: object, default: str) -> str:
    if name is None:
        return default
    if not isinstance(name, str):
        raise TypeError(f"name= takes a string, not {type(name).__name__}")
    return str.__str__(name)
