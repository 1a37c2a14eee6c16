"""The steps of a replay: stored ones where it can, and freshly planned ones where it must."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from operator import or_
from typing import Any

from .._arrays import Array
from .._calls import Parameter, submit_call
from .._containers import is_container, leaves, unmarked
from .._engine import FENCE, NO_WORKER, OBSERVE, Access, Future, Row, Step, Tracker, Work, host_step
from .._errors import OutOfMemoryError
from .._kernels import FIRST_ARGUMENT, Launcher
from .._mirrors import Mirror, vet
from .._runtime import Runtime, Scope, Task
from .capture import Capture, Captured, stand_ins
from .footprint import footprint
from .native import Binding
from .segments import Segments, is_live
from .values import checked_values

_Values = Mapping[Parameter, Any]


class Replayer:
    """Keeps all that a graph's replays need. Immutable."""

    def __init__(self, runtime: Runtime, capture: Capture, width: int) -> None:
        self._runtime = runtime
        self._tasks = tasks = capture.tasks
        self._hidden = capture.hidden
        self._parameters = [one for one in capture.stand_ins if isinstance(one, Parameter)]
        firsts = (task.planner for task in tasks)
        self._launchers = list(dict.fromkeys(one for one in firsts if isinstance(one, Launcher)))
        # Replays share the graph's streams, buffers and nodes, so they go one at a time.
        self._turn = Tracker().whole(FENCE)
        #: How it uses each parameter that is a device array, and all else that it touches.
        self._modes: dict[Parameter, list[int]] = {one: [] for one in self._parameters}
        self._fixed: list[Access] = []
        owners = {
            access.tracker: one
            for one in self._parameters
            if isinstance(one.default, Array)
            for access in capture.stand_ins[one]._view.accesses(OBSERVE)
        }
        for access in footprint((task.step.accesses for task in tasks), self._hidden):
            if access.tracker in owners:
                self._modes[owners[access.tracker]].append(access.mode)
            else:
                self._fixed.append(access)
        defaults = [one.default for one in self._parameters]
        unrolled = any(isinstance(one, Mirror) for one in (*capture.stand_ins, *defaults))
        self._segments = None if unrolled else Segments(runtime, tasks, width)

    def stored(self) -> tuple[Row | None, tuple[Binding, ...]]:
        """Return a row that serves every replay, with the places for values; or else nothing."""
        if self._segments is None or not all(map(self._can_store, self._tasks)):
            return None, ()
        sites: dict[Parameter, list[tuple[int, int, int, int]]] = {p: [] for p in self._parameters}
        alignments = dict.fromkeys(self._parameters, 1)
        for number, segment in enumerate(self._segments.row):
            for command, place in enumerate(segment.patched):
                launcher, args = self._tasks[place].planner, self._tasks[place].arguments
                assert isinstance(launcher, Launcher)
                for at, arg in enumerate(unmarked(arg)[0] for arg in args[FIRST_ARGUMENT:]):
                    if isinstance(arg, Parameter):
                        offset, code, alignment = launcher.layout(at)
                        sites[arg].append((number, command, offset, code))
                        alignments[arg] = max(alignments[arg], alignment)
        bindings = (Binding(p, sites[p], self._modes[p], alignments[p]) for p in self._parameters)
        row = Row(self._runtime.engine.driver, "replay")
        row.extend(self._as_one([segment.step for segment in self._segments.row], self._fixed, ()))
        return row, tuple(bindings)

    def replay(self, scope: Scope, name: str, given: Any, after: tuple[Future, ...]) -> Task[None]:
        values = checked_values(self._parameters, given)
        if self._segments is None or any(isinstance(one, Mirror) for one in values.values()):
            mirrors = self._runtime.mirrors
            with nullcontext() if mirrors is None else mirrors.kept_open:
                self._runtime.require_open()
                return self._unroll(scope, name, values, after)
        rows = {
            place: task.plan(values, {}, reusable=False)
            for place, task in enumerate(self._tasks)
            if task.placeholders or task.calls
        }
        plans = {place: row.steps() for place, row in rows.items()}
        if self._is_aliased(values):
            steps = [step for at in range(len(self._tasks)) for step in self._alone(at, plans)]
        else:
            steps = []
            for step, patched, live in self._segments.row:
                commands = [plans[place][0].commands[0] for place in patched]
                stored = dataclasses.replace(step, commands=commands) if patched else step
                steps += [stored] if live is None else self._alone(live, plans)
        accesses = self._fixed
        if plans:
            touched = (
                [one for step in plans[at] for one in step.accesses]
                if at in plans
                else task.step.accesses
                for at, task in enumerate(self._tasks)
            )
            accesses = footprint(touched, self._hidden)
        kept = list(rows.values())
        after += tuple(future for row in rows.values() for future in row.after)
        steps = self._as_one(steps, accesses, kept)
        if self._runtime.check:
            own = (plans.get(at, [task.step]) for at, task in enumerate(self._tasks))
            steps[-1].inspections = [
                one for each in own for step in each for one in step.inspections
            ]
        return self._runtime.submit_steps(scope, name, steps, after)

    def _can_store(self, task: Captured) -> bool:
        if task.calls or not task.placeholders:
            return not task.calls
        if is_live(task) or not self._runtime.engine.driver.is_native:
            return False
        nested = [arg for arg in task.arguments[FIRST_ARGUMENT:] if is_container(unmarked(arg)[0])]
        return not any(isinstance(leaf, Parameter) for leaf in leaves(nested))

    def _as_one(self, steps: list[Step], accesses: Sequence[Access], kept: object) -> list[Step]:
        # Some globals may be new since the capture.
        globals = [access for launcher in self._launchers for access in launcher.globals()]
        modules = [launcher.module for launcher in self._launchers]
        steps = steps or [Step(Work.JOIN)]
        # The first waits for all that the graph touches, and the last is what others wait for.
        for end in {0, len(steps) - 1}:
            keep = self, modules, kept, steps[end].keep
            whole = (*accesses, self._turn, *globals)
            steps[end] = dataclasses.replace(steps[end], accesses=whole, keep=keep)
        return steps

    def _alone(self, place: int, plans: Mapping[int, list[Step]]) -> list[Step]:
        task = self._tasks[place]
        steps = plans.get(place, [task.step])
        steps = [dataclasses.replace(step, accesses=()) for step in steps]
        if task.calls and steps[0].function is not None:
            steps[0].function = partial(_for_effect, steps[0].function)
        return steps

    def _is_aliased(self, values: _Values) -> bool:
        """Whether the values need edges that the graph was not built with."""
        others: Iterable[Access] = self._fixed
        for parameter, modes in self._modes.items():
            for own in values[parameter]._view.accesses(reduce(or_, modes)) if modes else ():
                if any((own.mode | one.mode) & FENCE and own.overlaps(one) for one in others):
                    return True
                others = [*others, own]
        return False

    def _unroll(
        self, scope: Scope, name: str, values: _Values, after: tuple[Future, ...]
    ) -> Task[None]:
        """Submit the tasks one by one, since their mirrors need not fit the device all at once."""
        # A wrong value is refused before anything is submitted.
        touched = [_vetted(task, values) for task in self._tasks]
        members: list[Future] = []
        end = Step(Work.JOIN, irrevocable=True)
        for place, task in enumerate(self._tasks):
            earlier = (*after, *[members[at] for at in task.after])
            call = task.planner, task.filled(values), task.scope.within(scope), task.name, earlier
            try:
                members.append(submit_call(*call))
            except OutOfMemoryError as error:
                if not members:
                    raise
                # Too late to refuse: the replay fails, and spoils what the rest would write.
                rest = tuple(footprint(touched[place:], self._hidden))
                end = host_step(partial(_run_out, str(error)), NO_WORKER, rest)
                break
        return self._runtime.submit_steps(scope, name, [end], (*after, *members))


def _vetted(task: Captured, values: _Values) -> Sequence[Access]:
    """Return a task's accesses, unless it would be refused."""
    if not task.placeholders:
        return task.step.accesses
    own, lent = stand_ins(task, values)
    row = task.plan(own, lent, reusable=True)
    vet(row, lent)
    return row.accesses()


def _run_out(message: str) -> None:
    """An error that its own row held would be in a cycle that the collector cannot see."""
    raise OutOfMemoryError(message)


def _for_effect(function: Callable[..., Any], *args: Any) -> None:
    function(*args)
