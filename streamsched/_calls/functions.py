"""Plans the tasks that run a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, Running, dlpack, inside, tensors
from .._backends import HOST
from .._containers import Arguments, Spot, transform, unmarked
from .._engine import Row, Step, Work, host_step
from .._runtime import Planner, Runtime, Scope, Task, context_for_thread, futures_of
from .native import name_of, submit_call


def run_on_host(
    runtime: Runtime, fn: Any, arguments: tuple[Any, ...], after: Any, name: Any
) -> Task[Any]:
    """`arguments` are `kwargs`, `uses` and then the function's own."""
    scope, title = runtime.admit().off_stream(), name_of(name, _name("run_on_host", fn))
    return submit_call(_OnHost(fn), arguments, scope, title, futures_of(runtime, after))


def run_on_stream(
    runtime: Runtime, fn: Any, arguments: tuple[Any, ...], after: Any, name: Any
) -> Task[Any]:
    scope, title = runtime.admit(), name_of(name, _name("run_on_stream", fn))
    return submit_call(_OnStream(fn), arguments, scope, title, futures_of(runtime, after))


def calls_function(runtime: Runtime, step: Step) -> bool:
    """Whether a step runs a function of the user's."""
    return step.work == Work.ENQUEUE or step.limiter == runtime.functions


def _name(call: str, fn: Any) -> str:
    if not callable(fn):
        raise TypeError(f"{call} takes a function, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError(f"{call} runs its function on a thread, so that cannot be async")
    return str(getattr(fn, "__name__", call))


class _Call:
    """A function with its arguments. It lives until the function has run, or never will."""

    def __init__(
        self, found: Arguments, fn: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        kwargs, uses, *args = arguments
        row = found.row
        row.watch()
        found.add_uses(uses)
        self._runtime, self._fn = found.runtime, fn
        self._args = [transform(arg, found, f"argument {n}") for n, arg in enumerate(args, 1)]
        self._kwargs = {} if kwargs is None else _keywords(found, *unmarked(kwargs))
        self._operands, self._kept = row.operands, row.kept
        self._lent = [array._view.bounds for array in row.lent or ()]
        self._variables = context_for_thread()
        #: The bytes of its host arrays.
        self.borrowed = sum(one.view.nbytes for one in row.operands if one.view.device == HOST)
        if found.hint is not None:
            self._runtime.capacity.note_function(self, row.kept)

    def run(self, stream: int | None, keep: list[object], *first: object) -> Any:
        inside.running = Running(self._runtime, self._operands, stream, keep)
        try:
            args = *first, *self._args
            result = self._variables.run(self._runtime.serve, self._fn, args, self._kwargs)
        finally:
            inside.running = None
        return transform(result, self._unless_lent) if self._lent else result

    def _unless_lent(self, leaf: Any, _: Spot) -> Any:
        """Once the function has ended, a mirror's memory may hold anything."""
        address = _address_of(leaf)
        return _Expired() if any(start <= address < stop for start, stop in self._lent) else leaf


class _OnHost(Planner):
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn

    def plan(self, row: Row, scope: Scope, arguments: tuple[Any, ...]) -> None:
        runtime = scope.state.runtime
        call = _Call(Arguments(runtime, row, row.name), self._fn, arguments)
        step = host_step(partial(call.run, None, []), runtime.functions)
        step.nbytes = call.borrowed
        row.add(step)


class _OnStream(_OnHost):
    def plan(self, row: Row, scope: Scope, arguments: tuple[Any, ...]) -> None:
        runtime = scope.state.runtime
        found = Arguments(runtime, row, row.name)
        call, state = _Call(found, self._fn, arguments), found.state(scope)
        if not runtime.backend.lends_streams:
            raise TypeError(
                f"run_on_stream: no other library can use the streams of {state.device}; "
                "launch a kernel, or download the arrays for run_on_host"
            )
        enqueues = runtime.backend.dlpack_type in (dlpack.CUDA, dlpack.ROCM)
        keep: list[object] = []
        work = partial(_enqueue, runtime, row.name, call, enqueues, keep)
        step = Step(Work.ENQUEUE, function=work, device=state.number, keep=keep)
        # A guess at how much of the driver's queue the function fills.
        step.weight, step.nbytes = 32, call.borrowed
        # Where the function does the work itself, or may touch host arrays, all before it must end.
        step.after_completion = not enqueues or step.nbytes > 0
        row.add(step)


def _enqueue(
    runtime: Runtime, name: str, call: _Call, enqueues: bool, keep: list[object], number: int
) -> Any:
    backend, stream = runtime.backend, runtime.own_streams[number].stream
    backend.lend(stream)
    try:
        result = call.run(number if enqueues else None, keep, runtime.streams[number])
    finally:
        # Or the task's event, and every later task on the stream, would land in the graph.
        if captured := backend.is_capturing(stream):
            backend.abort_capture(stream)
    if captured:
        raise RuntimeError(f"{name} left its stream capturing; end the capture before returning")
    return result


def _keywords(found: Arguments, kwargs: Any, mode: int | None) -> dict[str, Any]:
    if not isinstance(kwargs, Mapping):
        raise TypeError(f"{found.call}: kwargs= takes a mapping, not {type(kwargs).__name__}")
    for key in kwargs:
        if not isinstance(key, str):
            raise TypeError(f"{found.call}: a keyword is a string, not {type(key).__name__}")
    return {key: transform(one, found, f'argument "{key}"', mode) for key, one in kwargs.items()}


class _Expired:
    def __repr__(self) -> str:
        return "<a view of a mirror's device memory, which was only lent to the task>"


def _address_of(leaf: Any) -> int:
    if isinstance(leaf, Array):
        return leaf._view.address
    if isinstance(leaf, np.ndarray):
        return int(leaf.ctypes.data)
    if tensors.is_tensor(leaf):
        return int(leaf.data_ptr()) if tensors.is_dense(leaf) else 0
    return int(getattr(leaf, "__cuda_array_interface__", {"data": (0,)})["data"][0])
