"""Sends a call to where it belongs: into a capture, through its mirrors, or straight on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, allocate, tensors
from .._engine import OBSERVE, Future
from .._memory import View
from .._mirrors import Mirror, Residence, Stay
from .._runtime import Context, Scope, Task
from .capture import Capture
from .containers import Spot, transform
from .placeholders import leaves, replace
from .submission import Plan, Planner, calls_function, submit_plan


def dispatch(
    context: Context,
    scope: Scope,
    name: str,
    planner: Planner,
    arguments: Sequence[Any],
    after: tuple[Future, ...],
) -> Task[Any]:
    capture = scope.capture
    if isinstance(capture, Capture):
        return capture.record(scope, name, planner, arguments, after)
    if context.mirrors is not None:
        found = leaves(arguments)
        if any(isinstance(leaf, Mirror) for leaf in found):
            return _with_mirrors(context, scope, name, planner, arguments, after, found)
    return submit_plan(context, scope, name, planner(context, scope, name, *arguments), after)


def _with_mirrors(
    context: Context,
    scope: Scope,
    name: str,
    planner: Planner,
    arguments: Sequence[Any],
    after: tuple[Future, ...],
    found: list[Any],
) -> Task[Any]:
    residence: Residence = context.mirrors
    states = (leaf._state for leaf in found if isinstance(leaf, Array))
    state = next((one for one in states if one.context is context), scope.state)
    mirrors = [
        leaf
        for leaf in found
        if isinstance(leaf, Mirror) and leaf._window.backing.context is context
    ]
    stays = {id(one): Stay(one._window, one._window.box) for one in mirrors if one.nbytes}
    empties = {id(one): allocate(state, one.shape, one.dtype) for one in mirrors if not one.nbytes}

    def lodged(leaf: Any) -> Any:
        return stays[id(leaf)].array if id(leaf) in stays else empties.get(id(leaf), leaf)

    with residence.hosting(list(stays.values()), scope.priority):
        # Only its plan tells how a task uses each, so their memory is found first.
        while True:
            residence.lodge(state, name)
            plan = planner(context, scope, name, *replace(arguments, lodged))
            for stay in stays.values():
                stay.mode = _mode_of(stay.array._view, plan)
            if not residence.unite():
                break
        gained = tuple(residence.fetch())
        for place, step in enumerate(plan.steps):
            step.accesses = tuple(map(residence.soften, step.accesses))
            if place in (0, len(plan.steps) - 1):
                step.accesses += gained
            if step.function is not None and calls_function(context, step):
                lent = [stay.piece.array._view.bounds for stay in stays.values()]
                step.function = partial(_without_views, step.function, lent)
        task = submit_plan(context, scope, name, plan, after)
        residence.commit()
    return task


def _mode_of(view: View, plan: Plan) -> int:
    (own,) = view.accesses(OBSERVE)
    mode = 0
    for access in (access for step in plan.steps for access in step.accesses):
        if access.tracker == own.tracker and access.region == own.region:
            mode |= access.mode
    return mode


class _Expired:
    def __repr__(self) -> str:
        return "<a view of a mirror's device memory, which was only lent to the task>"


def _without_views(function: Callable[..., Any], lent: list[tuple[int, int]], *args: Any) -> Any:
    """Call a function. Once it has ended, the memory that it was lent may hold anything."""

    def check(leaf: Any, _: Spot) -> Any:
        address = _address_of(leaf)
        return _Expired() if any(start <= address < stop for start, stop in lent) else leaf

    return transform(function(*args), check)


def _address_of(leaf: Any) -> int:
    if isinstance(leaf, Array):
        return leaf._view.address
    if isinstance(leaf, np.ndarray):
        return int(leaf.ctypes.data)
    if tensors.is_tensor(leaf):
        return int(leaf.data_ptr()) if tensors.is_dense(leaf) else 0
    return int(getattr(leaf, "__cuda_array_interface__", {"data": (0,)})["data"][0])
