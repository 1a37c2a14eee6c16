"""The way in for planned steps: through the checks, to the engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays import Operand
from .._engine import Future, Row, Step, Work
from .._memory import paced
from .._runtime import Context, Scope, Task
from .checks import checked


class Plan(NamedTuple):
    steps: list[Step]
    #: What `check=True` watches.
    operands: Sequence[Operand] = ()
    #: What a graph has to keep alive, as an unfinished task need not.
    kept: Sequence[Any] = ()
    #: Futures of our own that it follows.
    after: tuple[Future, ...] = ()
    value: object = None


#: Takes a context, a scope, the task's name and the user's arguments, which it checks.
Planner = Callable[..., Plan]


def submit(
    context: Context,
    scope: Scope,
    name: str,
    steps: list[Step],
    after: tuple[Future, ...],
    operands: Sequence[Operand] = (),
    value: object = None,
) -> Task[Any]:
    """Submit one of the user's tasks."""
    if context.check:
        steps = checked(context, scope, name, steps, operands)
    row = Row(context.engine.driver, paced(steps, scope.priority))
    return context.submit(name, row, scope, after or None, value)


def submit_plan(
    context: Context, scope: Scope, name: str, plan: Plan, after: tuple[Future, ...]
) -> Task[Any]:
    return submit(context, scope, name, plan.steps, after + plan.after, plan.operands, plan.value)


def calls_function(context: Context, step: Step) -> bool:
    """Whether a step runs a function of the user's."""
    return step.work == Work.ENQUEUE or step.limiter == context.runtime.functions


def name_of(name: object, default: str) -> str:
    if name is None:
        return default
    if not isinstance(name, str):
        raise TypeError(f"name= takes a string, not {type(name).__name__}")
    return str.__str__(name)
