"""Tasks that run a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._arrays import Running, dlpack, inside
from .._backends import HOST
from .._engine import Step, Work, host_step
from .._runtime import Context, Scope, context_for_thread
from .containers import unmarked
from .operands import Arguments
from .submission import Plan


def function_name(call: str, fn: Any) -> str:
    if not callable(fn):
        raise TypeError(f"{call} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{call} runs its function on a thread, so that cannot be async")
    return str(getattr(fn, "__name__", call))


class Call(Arguments):
    """A function with its arguments. It lives until the function has run, or never will."""

    def __init__(
        self,
        context: Context,
        name: str,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Any,
        uses: Any,
    ) -> None:
        super().__init__(context, name, uses)
        self._fn = fn
        self._args = [self.bare(arg, f"argument {n}") for n, arg in enumerate(args, 1)]
        self._kwargs = {} if kwargs is None else self._keywords(*unmarked(kwargs))
        self._variables = context_for_thread()
        if self.hint is not None:
            context.keepers.add(self, self.kept)

    def run(self, stream: int | None, keep: list[object], *first: object) -> Any:
        inside.running = Running(self._context, self.operands, stream, keep)
        try:
            args = *first, *self._args
            return self._variables.run(self._context.serve, self._fn, args, self._kwargs)
        finally:
            inside.running = None

    def _keywords(self, kwargs: Any, mode: int | None) -> dict[str, Any]:
        if not isinstance(kwargs, Mapping):
            raise TypeError(f"{self._call}: kwargs= takes a mapping, not {type(kwargs).__name__}")
        for key in kwargs:
            if not isinstance(key, str):
                raise TypeError(f"{self._call}: a keyword is a string, not {type(key).__name__}")
        return {key: self.bare(value, f'argument "{key}"', mode) for key, value in kwargs.items()}


def plan(
    make_step: Callable[[Context, Scope, str, Call], Step],
    fn: Callable[..., Any],
    context: Context,
    scope: Scope,
    name: str,
    kwargs: Any,
    uses: Any,
    *args: Any,
) -> Plan:
    call = Call(context, name, fn, args, kwargs, uses)
    return Plan([make_step(context, scope, name, call)], call.operands)


def host_function(context: Context, scope: Scope, name: str, args: Call) -> Step:
    step = host_step(partial(args.run, None, []), context.runtime.functions, args.accesses())
    step.nbytes = _borrowed(args)
    return step


def stream_function(context: Context, scope: Scope, name: str, args: Call) -> Step:
    device = args.state(scope).number
    backend = context.runtime.backend
    if not backend.lends_streams:
        raise TypeError(
            f"run_on_stream: no other library can use the streams of {backend.devices[device]}; "
            "launch a kernel, or download the arrays for run_on_host"
        )
    enqueues = backend.dlpack_type in (dlpack.CUDA, dlpack.ROCM)
    keep: list[object] = []

    def work(number: int) -> Any:
        stream = context.runtime.streams[number].stream
        backend.lend(stream)
        try:
            result = args.run(number if enqueues else None, keep, context.streams[number])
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
    step.device = device
    # A guess at how much of the driver's queue the function fills.
    step.weight = 32
    # Where the function does the work itself, or may touch host arrays, all before it must end.
    step.after_completion = not enqueues or step.nbytes > 0
    return step


def _borrowed(args: Arguments) -> int:
    return sum(one.view.nbytes for one in args.operands if one.view.device == HOST)
