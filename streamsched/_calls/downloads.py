"""Brings the arrays in a container, or in a function's result, to the host in one task."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Array, Placeholder, alias, is_foreign_device_array, tensors, view_of_host
from .._backends import HOST
from .._engine import OBSERVE, READ, Future, Row, Step, Tracker, Work, host_step
from .._errors import DependencyError
from .._memory import View, copy_on_host, host_view
from .._runtime import Context, Scope, Task, futures_of
from .binder import is_container
from .containers import Spot, transform, unmarked
from .dispatch import dispatch
from .operands import copyable
from .refusals import not_an_array
from .submission import Plan, name_of, submit


def to_host(context: Context, scope: Scope, what: Any, after: Any, name: Any) -> Task[Any]:
    earlier, name = futures_of(context, after), name_of(name, "to_host")
    if isinstance(what, Task):
        earlier += futures_of(context, what)
        if not what._finished or what._failure is not None:
            return submit(context, scope, name, [_deferred(context, what, name)], earlier)
        return dispatch(
            context, scope, name, partial(_plan, "the result"), [what.result()], earlier
        )
    if is_container(bare := unmarked(what)[0]):
        return dispatch(context, scope, name, partial(_plan, "batch"), [what], earlier)
    if isinstance(bare, np.ndarray):
        raise TypeError(f"{name}: the array is on the host already")
    if not is_downloaded(bare):
        raise not_an_array(f"{name}: the array", bare)
    return dispatch(context, scope, name, partial(_plan, "the array"), [what], earlier)


def _plan(label: str, context: Context, scope: Scope, name: str, what: Any) -> Plan:
    found = Downloads(context, name, what, label)
    return Plan(found.steps(), after=tuple(found.producers), value=found.result)


def is_downloaded(leaf: object) -> bool:
    if tensors.is_tensor(leaf):
        return tensors.is_dense(leaf)
    return isinstance(leaf, Array | Placeholder) or is_foreign_device_array(leaf)


class Downloads:
    """A value with a new NumPy array in place of each device array, and what will fill those."""

    def __init__(self, context: Context, name: str, value: Any, label: str) -> None:
        self._context = context
        self._name = name
        self.pairs: list[tuple[View, View]] = []
        #: The ends of the work that other libraries have queued on their arrays.
        self.producers: list[Future] = []
        #: By identity, so that an array that is there twice stays one.
        self._known: dict[int, tuple[object, NDArray[Any]]] = {}
        self.result = transform(value, self._convert, label, fresh=True)

    def steps(self) -> list[Step]:
        plan = self._context.runtime.copier.plan_copy
        steps = [s for pair in self.pairs for s in plan([pair], self._name, max(pair[1].device, 0))]
        # Each step needs the one before, so this way the device waits for no worker.
        steps.sort(key=lambda step: step.work == Work.HOST)
        return steps or [Step(Work.JOIN, after_completion=True)]

    def _convert(self, leaf: object, spot: Spot) -> object:
        if id(leaf) not in self._known:
            if (source := self._source(leaf, spot)) is None:
                return leaf
            result = np.empty(source.shape, source.dtype)
            self.pairs.append((host_view(result, Tracker()), source))  # No other task knows it.
            self._known[id(leaf)] = leaf, result
        return self._known[id(leaf)][1]

    def _source(self, leaf: Any, spot: Spot) -> View | None:
        context = self._context
        if isinstance(leaf, np.ndarray):
            # On the CPU device it may be an export, which later tasks would change.
            view = view_of_host(context, leaf)
            return view if view.tracker.start else None
        if not is_downloaded(leaf):
            return None
        if not isinstance(leaf, Array | Placeholder) and not tensors.is_on_host(leaf):
            try:
                leaf, ready = alias(
                    context, tensors.resolved(leaf) if tensors.is_tensor(leaf) else leaf
                )
            except (TypeError, ValueError, BufferError) as error:
                error.add_note(f"That is {spot}, in {self._name}.")
                raise
            self.producers += filter(None, [ready])
        return copyable(context, self._name, spot, leaf, READ).view


def _deferred(context: Context, task: Task[Any], name: str) -> Step:
    """The result may be a view of any of the function's arrays, so their later writers wait."""
    row = task._payload
    accesses = tuple(row.accesses(OBSERVE)) if isinstance(row, Row) else ()
    return host_step(partial(_download, context, task, name), context.runtime.overseers, accesses)


def _download(context: Context, task: Task[Any], name: str) -> Any:
    engine = context.engine
    found = Downloads(context, name, engine.block(task), "the result")
    for _, source in found.pairs:
        for access in source.accesses(READ):
            if (failure := engine.blockers(access)[1]) is not None:
                spoiled = f"{name} did not run: {failure.name} did not write what it reads"
                raise DependencyError(spoiled) from engine.seen(failure)
    pairs, found.pairs = found.pairs, []
    for pair in pairs:
        if pair[1].device != HOST:
            found.pairs.append(pair)
        elif pair[1].nbytes:
            copy_on_host(*pair)
    if found.pairs:
        steps = found.steps()
        for step in steps:  # This job holds their place, and later tasks are waiting for it.
            step.accesses = ()
        steps[0].keep = steps[0].keep, found
        engine.block(engine.submit(name, steps, found.producers))
    return found.result
