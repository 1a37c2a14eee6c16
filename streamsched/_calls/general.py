"""Each kind of task, whatever its arguments: checks them, plans its steps and submits those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import numpy as np

from .._arrays import Array, Operand, allocate, checked_shape
from .._backends import Launch
from .._engine import OVERWRITE, READ, WRITES, Access, Step, Work
from .._memory import View
from .._runtime import Context, Scope, Task, futures_of, handle_of
from . import fields, functions
from .binder import Launcher
from .containers import unmarked
from .elements import element
from .indirect import Indirect
from .operands import copyable
from .sizes import Sizes
from .submission import name_of, submit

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
    indirect = Indirect(context, scope, launcher.name, launcher.slots, args, uses)
    step, operands = launcher.step(tuple(indirect.args), sizes, indirect.home)
    step.accesses += indirect.accesses() + indirect.upload_tables()
    if context.runtime.backend.audits:
        for command in step.commands:
            assert isinstance(command, Launch)
            command.touches = tuple(_touches(step.accesses))
    arrays = launcher, *args, *indirect.kept
    return submit(context, scope, name, [step], earlier, operands + indirect.operands, arrays)


def _touches(accesses: Sequence[Access]) -> Iterator[tuple[int, int, bool]]:
    for access in accesses:
        start, run, axes = access.region
        steps = itertools.product(*(range(0, stride * count, stride) for stride, count in axes))
        if start:  # Else it is a global whose place is unknown.
            for offsets in itertools.islice(steps, _RUNS_AUDITED):
                yield start + sum(offsets), run, bool(access.mode & WRITES)


def copy(context: Context, scope: Scope, dst: Any, src: Any, after: Any, name: Any) -> Task[None]:
    earlier, name = futures_of(context, after), name_of(name, "copy")
    if isinstance(dst, list | tuple) and isinstance(src, list | tuple):
        if len(dst) != len(src):
            raise ValueError(f"{name}: {len(dst)} destinations for {len(src)} sources")
        given = [(f"destination {n}", f"source {n}", dst[n], src[n]) for n in range(len(dst))]
    else:
        given = [("the destination", "the source", dst, src)]
    steps, borrowed = plan_copy(context, scope, given, name)
    return submit(context, scope, name, steps, earlier, borrowed, arrays=given)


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
    earlier = futures_of(context, after)
    view = copyable(context, "fill", "the destination", dst, OVERWRITE).view
    cell, name = element(value, view.dtype), name_of(name, "fill")
    runs = fields.runs_to_write(unmarked(dst)[0]) or ()
    parts = [(fields.part(view, start, stop), cell[start:stop]) for start, stop in runs]
    step = context.runtime.copier.plan_fill(parts or [(view, cell)], name, scope.state.number)
    return submit(context, scope, name, [step], earlier, arrays=[dst])


def empty(scope: Scope, shape: Any, dtype: np.dtype[Any]) -> Array:
    return allocate(scope.state, checked_shape(shape, dtype), dtype)


def clear(context: Context, scope: Scope, array: Array) -> None:
    zero = bytes(array.dtype.itemsize)
    step = context.runtime.copier.plan_fill([(array._view, zero)], "zeros", scope.state.number)
    submit(context, scope, "zeros", [step], (), arrays=[array])


def replay(context: Context, scope: Scope, steps: list[Step], after: Any, name: Any) -> Task[None]:
    earlier = futures_of(context, after)
    return submit(context, scope, name_of(name, "replay"), steps, earlier)


def run_on_host(
    context: Context,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Any,
    uses: Any,
    after: Any,
    name: Any,
) -> Task[Any]:
    scope = context.admit("run_on_host").off_stream()
    name = name_of(name, functions.function_name("run_on_host", fn))
    call = functions.Call(context, name, fn, args, kwargs, uses)
    step = functions.host_function(context, call)
    return submit(context, scope, name, [step], futures_of(context, after), call.operands)


def run_on_stream(
    context: Context,
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Any,
    uses: Any,
    after: Any,
    name: Any,
) -> Task[Any]:
    scope = context.admit("run_on_stream")
    name = name_of(name, functions.function_name("run_on_stream", fn))
    call = functions.Call(context, name, fn, args, kwargs, uses)
    step = functions.stream_function(context, scope, name, call)
    return submit(context, scope, name, [step], futures_of(context, after), call.operands)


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
