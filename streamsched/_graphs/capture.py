"""Records tasks instead of running them."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array
from .._calls import Parameter, calls_function
from .._containers import leaves, replace
from .._engine import ANY_STREAM, Future, Row, Step, Tracker
from .._memory import Shape, View
from .._mirrors import Mirror
from .._runtime import Collector, DeviceState, Planner, Runtime, Scope, Task
from .temporaries import Temporaries

#: What a launch takes by value, and the caller could go on to change.
_MUTABLE = ctypes.Structure, ctypes.Union, ctypes.Array, ctypes._SimpleCData, np.void, bytearray


@dataclasses.dataclass(eq=False)
class Captured:
    name: str
    planner: Planner
    arguments: tuple[Any, ...]
    #: Where it goes, with no capture and no group.
    scope: Scope
    #: The places of the earlier tasks that it follows, whatever it touches.
    after: list[int]
    placeholders: list[Parameter | Mirror]
    #: Whether it calls a function of the user's.
    calls: bool = False
    #: Its plan with the stand-ins, and what that needs. One that `calls` is never run.
    step: Step = dataclasses.field(default_factory=Step)
    kept: Sequence[Any] = ()

    def plan(self, own: Mapping[Any, Any], lent: Mapping[Mirror, Array], reusable: bool) -> Row:
        """Return its row for what `stand_ins` has returned."""
        row = Row(self.scope.state.runtime.engine.driver, self.name, watched=True)
        row.reusable, row.lent = reusable, list(lent.values())
        self.planner.plan(row, self.scope, self.filled(own))
        return row

    def store(self, values: Mapping[Any, Any]) -> None:
        row = self.plan(*stand_ins(self, values), reusable=True)
        (self.step,), self.kept = row.steps(), row.kept

    def filled(self, values: Mapping[Any, Any]) -> tuple[Any, ...]:
        """Return its arguments, with values for those placeholders that have one."""
        if not self.placeholders:
            return self.arguments
        known = {id(key): values[key] for key in self.placeholders if key in values}
        return replace(self.arguments, known)


class Capture(Collector):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.tasks: list[Captured] = []
        self.places: dict[Future, int] = {}
        #: The trackers of the temporaries, once it has finished.
        self.hidden: set[int] = set()
        #: What each placeholder is planned with.
        self.stand_ins: dict[Parameter | Mirror, Any] = {}
        self._runtime = runtime
        self._temporaries = Temporaries(runtime)
        self._last_on_stream: dict[int, int] = {}

    def empty(self, state: DeviceState, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self._temporaries.empty(state, shape, dtype)

    def call(
        self,
        planner: Planner,
        arguments: tuple[Any, ...],
        scope: Scope,
        name: str,
        after: tuple[Future, ...],
    ) -> Task[Any]:
        placeholders = [one for one in leaves(arguments) if isinstance(one, Parameter | Mirror)]
        places = [self.places[future] for future in after]
        task = Captured(name, planner, arguments, scope.bare(), places, placeholders)
        known = {
            one: self.stand_ins[one] if one in self.stand_ins else _twin(one)
            for one in placeholders
        }
        task.store(known)
        task.calls = calls_function(self._runtime, task.step)
        if task.calls:
            task.step.function = task.step.keep = None
        else:
            task.arguments = self._temporaries.release(
                tuple(map(_frozen, arguments)), len(self.tasks)
            )
            task.kept = self._temporaries.release(task.kept, len(self.tasks))
        if scope.stream != ANY_STREAM:
            if scope.stream in self._last_on_stream:
                places.append(self._last_on_stream[scope.stream])
            self._last_on_stream[scope.stream] = len(self.tasks)
        future: Task[Any] = Task(name, self._runtime)
        self.stand_ins |= known
        self.places[future] = len(self.tasks)
        self.tasks.append(task)
        return future

    def finish(self) -> None:
        """Pack the temporaries, and plan again the tasks whose arrays have moved."""
        self.hidden = self._temporaries.pack()
        for task in self.tasks if self.hidden else ():
            moved = replace(task.arguments, Temporaries.moved)
            if any(new is not old for new, old in zip(moved, task.arguments, strict=True)):
                task.arguments = moved
                task.store(self.stand_ins)


def stand_ins(
    task: Captured, values: Mapping[Any, Any]
) -> tuple[dict[Any, Any], dict[Mirror, Array]]:
    """Return a task's values with an array in place of each mirror, and those arrays."""
    own = {one: values.get(one, one) for one in task.placeholders}
    runtime = task.scope.state.runtime
    # The task's checks refuse another scheduler's.
    mirrors = [one for one in own.values() if isinstance(one, Mirror) and one._runtime is runtime]
    if not mirrors:
        return own, {}
    arrays = (leaf for leaf in (*own.values(), *leaves(task.arguments)) if isinstance(leaf, Array))
    state = next((array._state for array in arrays), task.scope.state)
    lent = {mirror: mirror._stand_in(state) for mirror in mirrors}
    return {
        key: lent.get(one, one) if isinstance(one, Mirror) else one for key, one in own.items()
    }, lent


def _twin(placeholder: Parameter | Mirror) -> Any:
    """A device array gets a tracker of its own, which tells its accesses from all others."""
    value = placeholder.default if isinstance(placeholder, Parameter) else placeholder
    if not isinstance(value, Array):
        return value
    view = value._view
    twin = View(view.address, view.shape, view.strides, view.dtype, view.device, Tracker())
    return Array(value._state, twin, None, value._readonly)


def _frozen(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(argument)
    return copy.copy(argument) if isinstance(argument, _MUTABLE) else argument
