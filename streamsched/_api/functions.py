"""Tasks that run a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from .._backends.commands import HOST
from .._plan.dag import COMPUTE
from .._run.node import RESERVING, Node, StreamLane, host_node
from . import dlpack
from .context import Context, Scope
from .export import Running, inside
from .operands import Arguments


def function_name(call: str, fn: Any) -> str:
    if not callable(fn):
        raise TypeError(f"{call} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{call} runs its function on a thread, so that cannot be async")
    return str(getattr(fn, "__name__", call))


def host_function(context: Context, name: str, fn: Callable[..., Any], args: Arguments) -> Node:
    work = partial(_call, Running(context, args.operands, None, []), fn, args.bare)
    node = host_node(name, work, context.runtime.functions, args.accesses())
    node.nbytes = _borrowed(args)
    return node


def stream_function(
    context: Context, scope: Scope, name: str, fn: Callable[..., Any], args: Arguments
) -> Node:
    if len(args.sites) > 1:
        names = " and ".join(str(site.device) for site in args.sites)
        raise ValueError(f"{name}: its arrays are on {names}; copy them to one device")
    backend = context.runtime.backend
    enqueues = backend.dlpack_type in (dlpack.CUDA, dlpack.ROCM)
    events: list[Any] = []

    def work(lane: StreamLane) -> Any:
        running = Running(context, args.operands, lane if enqueues else None, events)
        backend.lend(lane.stream)
        try:
            result = _call(running, fn, [context.streams[lane.id], *args.bare])
        finally:
            # Or the task's event, and every later task on the stream, would land in the graph.
            if captured := backend.is_capturing(lane.stream):
                backend.abort_capture(lane.stream)
        if captured:
            raise RuntimeError(
                f"{name} left its stream capturing; end the capture before returning"
            )
        return result

    def recycle() -> None:
        for event in events:
            backend.recycle(event)

    node = Node(
        RESERVING, name, args.accesses(), next(iter(args.sites), scope.site).number, COMPUTE
    )
    node.work, node.cleanup, node.nbytes = work, recycle, _borrowed(args)
    # A guess at how much of the driver's queue the function fills.
    node.weight = 32
    # Where the function does the work itself, or may touch host arrays, all before it must end.
    node.patient = not enqueues or node.nbytes > 0
    return node


def _borrowed(args: Arguments) -> int:
    return sum(one.view.nbytes for one in args.operands if one.view.device == HOST)


def _call(running: Running, fn: Callable[..., Any], args: list[Any]) -> Any:
    inside.running = running
    try:
        return fn(*args)
    finally:
        inside.running = None
