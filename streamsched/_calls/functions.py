"""Tasks that run a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from .._arrays import Running, dlpack, inside
from .._backends import HOST
from .._engine import Step, Work, host_step
from .._runtime import Context, Scope
from .operands import Arguments


def function_name(call: str, fn: Any) -> str:
    if not callable(fn):
        raise TypeError(f"{call} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{call} runs its function on a thread, so that cannot be async")
    return str(getattr(fn, "__name__", call))


def host_function(context: Context, fn: Callable[..., Any], args: Arguments) -> Step:
    work = partial(_call, Running(context, args.operands, None, []), fn, args.bare)
    step = host_step(work, context.runtime.functions, args.accesses())
    step.nbytes = _borrowed(args)
    return step


def stream_function(
    context: Context, scope: Scope, name: str, fn: Callable[..., Any], args: Arguments
) -> Step:
    if len(args.states) > 1:
        names = " and ".join(str(state.device) for state in args.states)
        raise ValueError(f"{name}: its arrays are on {names}; copy them to one device")
    backend = context.runtime.backend
    enqueues = backend.dlpack_type in (dlpack.CUDA, dlpack.ROCM)
    keep: list[object] = []

    def work(number: int) -> Any:
        stream = context.runtime.streams[number].stream
        running = Running(context, args.operands, number if enqueues else None, keep)
        backend.lend(stream)
        try:
            result = _call(running, fn, [context.streams[number], *args.bare])
        finally:
            # Or the task's event, and every later task on the stream, would land in the graph.
            if captured := backend.is_capturing(stream):
                backend.abort_capture(stream)
        if captured:
            raise RuntimeError(
                f"{name} left its stream capturing; end the capture before returning"
            )
        return result

    step = Step(Work.ENQUEUE, args.accesses(), function=work, keep=keep, nbytes=_borrowed(args))
    step.device = next(iter(args.states), scope.state).number
    # A guess at how much of the driver's queue the function fills.
    step.weight = 32
    # Where the function does the work itself, or may touch host arrays, all before it must end.
    step.after_completion = not enqueues or step.nbytes > 0
    return step


def _borrowed(args: Arguments) -> int:
    return sum(one.view.nbytes for one in args.operands if one.view.device == HOST)


def _call(running: Running, fn: Callable[..., Any], args: list[Any]) -> Any:
    inside.running = running
    try:
        return fn(*args)
    finally:
        inside.running = None
