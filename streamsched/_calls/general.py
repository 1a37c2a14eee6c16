"""Each kind of task, whatever its arguments: checks them, plans its steps and submits those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from .._arrays import Array, Operand, Placeholder, allocate, checked_shape
from .._backends import Launch
from .._engine import OVERWRITE, READ, WRITES, Access, Step, Work
from .._memory import View
from .._runtime import Context, Scope, Task, futures_of, handle_of
from . import fields, functions
from .binder import Launcher
from .containers import unmarked
from .dispatch import dispatch
from .elements import element
from .indirect import Indirect, is_direct
from .operands import copyable
from .sizes import Sizes
from .submission import Plan, name_of, submit

#: Of a strided array in `uses`, the simulator's judge is told this many rows.
_RUNS_AUDITED: Final = 1024


def launch(
    context: Context,
    scope: Scope,
    launcher: Launcher,
    args: tuple[Any, ...],
    sizes: Sizes,
    uses: Any,
    after: Any,
    name: Any,
) -> Task[None]:
    name, earlier = name_of(name, launcher.name), futures_of(context, after)
    return dispatch(context, scope, name, plan_launch, (launcher, sizes, uses, *args), earlier)


def plan_launch(
    context: Context,
    scope: Scope,
    name: str,
    launcher: Launcher,
    sizes: Sizes,
    uses: Any,
    *args: Any,
) -> Plan:
    if uses is None and is_direct(launcher.slots, args):
        (step, operands), kept = launcher.step(args, sizes, scope.state), args
    else:
        indirect = Indirect(context, scope, launcher.name, launcher.slots, args, uses)
        step, operands = launcher.step(tuple(indirect.args), sizes, indirect.home)
        step.accesses += indirect.accesses() + indirect.upload_tables()
        operands, kept = operands + indirect.operands, (*args, *indirect.kept)
    if context.runtime.backend.audits:
        for command in step.commands:
            assert isinstance(command, Launch)
            command.touches = tuple(_touches(step.accesses))
    return Plan([step], operands, kept)


def _touches(accesses: Sequence[Access]) -> Iterator[tuple[int, int, bool]]:
    for access in accesses:
        start, run, axes = access.region
        steps = itertools.product(*(range(0, stride * count, stride) for stride, count in axes))
        if start:  # Else it is a global whose place is unknown.
            for offsets in itertools.islice(steps, _RUNS_AUDITED):
                yield start + sum(offsets), run, bool(access.mode & WRITES)


def copy(context: Context, scope: Scope, dst: Any, src: Any, after: Any, name: Any) -> Task[None]:
    earlier, name = futures_of(context, after), name_of(name, "copy")
    return dispatch(context, scope, name, _plan_copies, (dst, src), earlier)


def _plan_copies(context: Context, scope: Scope, name: str, dst: Any, src: Any) -> Plan:
    if isinstance(dst, list | tuple) and isinstance(src, list | tuple):
        if len(dst) != len(src):
            raise ValueError(f"{name}: {len(dst)} destinations for {len(src)} sources")
        given = [(f"destination {n}", f"source {n}", dst[n], src[n]) for n in range(len(dst))]
    else:
        given = [("the destination", "the source", dst, src)]
    return Plan(*plan_copy(context, scope, given, name))


def plan_copy(
    context: Context, scope: Scope, given: Sequence[tuple[str, str, Any, Any]], name: str
) -> tuple[list[Step], list[Operand]]:
    """Return the steps for labelled pairs of arrays, and the host arrays that they borrow."""
    pairs: list[tuple[View, View]] = []
    borrowed: list[Operand] = []
    for dst_label, src_label, dst, src in given:
        to = copyable(context, name, dst_label, dst, OVERWRITE)
        of = copyable(context, name, src_label, src, READ)
        if to.view.shape != of.view.shape:
            raise ValueError(
                f"{name}: {dst_label} has shape {to.view.shape}, and {src_label} {of.view.shape}"
            )
        if to.view.dtype != of.view.dtype:
            raise TypeError(
                f"{name}: {dst_label} has dtype {to.view.dtype}, and {src_label} {of.view.dtype}; "
                f"a copy converts nothing"
            )
        if (runs := fields.runs_to_write(unmarked(dst)[0])) is None:
            pairs.append((to.view, of.view))
        else:
            pairs += [(fields.part(to.view, *run), fields.part(of.view, *run)) for run in runs]
        borrowed += [one for one in (to, of) if isinstance(one.view.owner, np.ndarray)]
    reusable = scope.capture is not None or (context.check and bool(borrowed))
    return context.runtime.copier.plan_copy(pairs, name, scope.state.number, reusable), borrowed


def fill(context: Context, scope: Scope, dst: Any, value: Any, after: Any, name: Any) -> Task[None]:
    earlier, name = futures_of(context, after), name_of(name, "fill")
    return dispatch(context, scope, name, _plan_fill, (dst, value), earlier)


def _plan_fill(context: Context, scope: Scope, name: str, dst: Any, value: Any) -> Plan:
    view = copyable(context, "fill", "the destination", dst, OVERWRITE).view
    if isinstance(value, Placeholder):
        raise value._refusal("fill: the value")
    cell = element(value, view.dtype)
    runs = fields.runs_to_write(unmarked(dst)[0]) or ()
    parts = [(fields.part(view, start, stop), cell[start:stop]) for start, stop in runs]
    step = context.runtime.copier.plan_fill(parts or [(view, cell)], name, scope.state.number)
    return Plan([step])


def empty(scope: Scope, shape: Any, dtype: np.dtype[Any]) -> Array:
    make = allocate if scope.capture is None else scope.capture.empty
    return make(scope.state, checked_shape(shape, dtype), dtype)


def clear(context: Context, scope: Scope, array: Array) -> None:
    dispatch(context, scope, "zeros", _plan_clear, (array,), ())


def _plan_clear(context: Context, scope: Scope, name: str, array: Array) -> Plan:
    zero = bytes(array.dtype.itemsize)
    return Plan([context.runtime.copier.plan_fill([(array._view, zero)], name, scope.state.number)])


def run_on_host(
    context: Context,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Any,
    uses: Any,
    after: Any,
    name: Any,
) -> Task[Any]:
    scope = context.admit().off_stream()
    name = name_of(name, functions.function_name("run_on_host", fn))
    planner = partial(functions.plan, functions.host_function, fn)
    return dispatch(
        context, scope, name, planner, (kwargs, uses, *args), futures_of(context, after)
    )


def run_on_stream(
    context: Context,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Any,
    uses: Any,
    after: Any,
    name: Any,
) -> Task[Any]:
    scope = context.admit()
    name = name_of(name, functions.function_name("run_on_stream", fn))
    planner = partial(functions.plan, functions.stream_function, fn)
    return dispatch(
        context, scope, name, planner, (kwargs, uses, *args), futures_of(context, after)
    )


def record(context: Context, stream: Any, after: Any, name: Any) -> Task[None]:
    scope = context.admit("record").off_stream()
    earlier, name = futures_of(context, after), name_of(name, "record")
    external, handle = context.runtime.external, handle_of(stream)
    devices = context.devices_of(stream, scope.state.number)
    steps = [external.record(handle, device, stream) for device in devices]
    if earlier or len(steps) > 1:
        # The other library's stream itself must not be made to wait for them.
        earlier = (*[context.engine.submit(name, [step]) for step in steps], *earlier)
        steps = [Step(Work.JOIN, after_completion=True)]
    return submit(context, scope, name, steps, earlier)
