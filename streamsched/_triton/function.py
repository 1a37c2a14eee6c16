"""A Triton function on one scheduler: from a call of `launch` to the path that every kernel takes.

A launch that repeats an earlier one does not come here, but is found in `native.pyx`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Final

import numpy as np
import triton.language as tl

from .._arrays import Array, allocate
from .._backends import GPU_BACKENDS
from .._calls import Parameter, name_of, submit_call
from .._containers import leaves, overwrite
from .._engine import Future
from .._kernels import FIRST_ARGUMENT, sizes
from .._mirrors import Mirror
from .._runtime import DeviceState, Runtime, Scope, Task
from .compiler import OPTIONS, JITCallable
from .decorators import Decorators
from .deferred import Candidate, Deferred, usable
from .native import Repeat, Specialised
from .shown import for_grid
from .signature import Call
from .source import Source
from .variant import Variant

_RUN_PTX: Final = ("cpu", "sim")
_BY_IDENTITY: Final = (tl.dtype, JITCallable)
_COOPERATIVE: Final = "launch_cooperative_grid"


class TritonFunction(Specialised):
    """Any thread may use it. It takes no lock: each change to its tables is atomic."""

    def __init__(self, runtime: Runtime, kernel: object) -> None:
        self._runtime, self._kernel = runtime, kernel
        self._decorators = decorators = Decorators(kernel)
        self._fn = fn = decorators.fn
        if (device := runtime.states[0].device).backend not in (*GPU_BACKENDS, *_RUN_PTX):
            raise TypeError(f"{fn.__name__}: {device} cannot run Triton kernels")
        self._source = Source(fn)
        self._variants: dict[Hashable, Variant] = {}
        free = {one.name for one in fn.params if not one.is_constexpr} - {
            *OPTIONS,
            *decorators.keys,
        }
        watched = self._source.bindings
        super().__init__(fn.arg_names, free, _BY_IDENTITY, watched, decorators.has_heuristics)

    def complete(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], state: DeviceState
    ) -> dict[str, Any] | None:
        """Add the decorators' keywords, unless they are yet to be tuned."""
        found, _ = self._decorators.expand(args, kwargs, state)
        return found[0][1] if len(found) == 1 else None

    def launch_anew(
        self,
        scope: Scope,
        arguments: tuple[Any, ...],
        kwargs: Any,
        after: tuple[Future, ...],
        name: Any,
    ) -> Task[None]:
        runtime, name = self._runtime, name_of(name, self._fn.__name__)
        given, (uses, *rest) = (
            sizes.Sizes(*arguments[: FIRST_ARGUMENT - 1]),
            arguments[FIRST_ARGUMENT - 1 :],
        )
        args = tuple(rest)
        kwargs = self._keywords(kwargs, given)
        self._source.check()
        found, choice = self._decorators.expand(args, kwargs, scope.state)
        calls = [Call(self._fn, args, keywords) for _, keywords in found]
        state = self._home(calls[0].values) or self._default_home(scope, calls[0].values, uses)
        candidates = [
            self._candidate(state, call, config, given.grid)
            for call, (config, _) in zip(calls, found, strict=True)
        ]
        # Triton zeroes them when it tunes, which a capture never does.
        zeroed = choice.zeroed if choice is not None and scope.capture is None else ()
        if zeroed or (ready := _ready(candidates, scope)) is None:
            arguments = tuple(one.grid for one in candidates), uses, *calls[0].values
            task = submit_call(Deferred(candidates, choice, zeroed), arguments, scope, name, after)
            if choice is not None and zeroed:
                choice.zeroed = ()
            return task
        variant = ready.variant
        values = variant.complete(ready.values, ready.grid, uses, partial(_scratch, state))
        task = submit_call(variant.build(), values, scope, name, after)
        # With no array, `uses` may choose the device, and is no part of a repeat's key.
        if len(candidates) == 1 and (len(runtime.states) == 1 or self._home(ready.values)):
            looked_up = found[0][1] if self._decorators.has_heuristics else kwargs
            self._note(variant, calls[0], args, looked_up, scope.state)
        return task

    def _keywords(self, kwargs: Any, given: sizes.Sizes) -> dict[str, Any]:
        name = self._fn.__name__
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise TypeError(f"{name}: kwargs= takes a mapping, not {type(kwargs).__name__}")
        if given.block is not None or given.cluster is not None or given.shared_memory:
            raise TypeError(
                f"{name}: Triton chooses block=, cluster= and shared_memory=; "
                f"steer it with num_warps, num_ctas and num_stages in kwargs="
            )
        if not isinstance(given.cooperative, bool | np.bool_):
            kind = type(given.cooperative).__name__
            raise TypeError(f"{name}: cooperative takes a bool, not {kind}")
        return {**(kwargs or {}), **({_COOPERATIVE: True} if given.cooperative else {})}

    def _home(self, values: Iterable[Any]) -> DeviceState | None:
        """Return the device of the first array."""
        arrays = (one for one in map(for_grid, values) if isinstance(one, Array))
        return next((one._state for one in arrays if one._state.runtime is self._runtime), None)

    def _default_home(self, scope: Scope, values: list[Any], uses: Any) -> DeviceState:
        """Return where any launch goes that has no array for an argument."""
        found = leaves([uses, *values])
        follows_uses = not scope.chosen or any(isinstance(one, Mirror) for one in found)
        return (self._home(found) if follows_uses else None) or scope.state

    def _candidate(self, state: DeviceState, call: Call, config: Any, grid: Any) -> Candidate:
        key = state, call.signature.key()
        if (variant := self._variants.get(key)) is None:
            variant = self._variants.setdefault(key, Variant(state, self._source, call.signature))
        grid = grid(call.meta) if callable(grid) else grid
        grid = grid if _varies(grid) else variant.checked_grid(grid)
        return Candidate(variant, call.values, grid, config)

    def _note(
        self,
        variant: Variant,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        state: DeviceState,
    ) -> None:
        """Let the next such launch go straight to the binder, if it needs nothing more."""
        compiled, slots = variant.compiled, call.signature.slots
        assert compiled is not None
        nested = any(isinstance(kind, tuple) for kind in call.signature.types.values())
        if nested or compiled.scratch or compiled.cooperative or compiled.blocks > 1:
            return
        names = [*self._fn.arg_names[: len(args)], *kwargs]
        implied = {name: value for name, value in call.meta.items() if name not in names}
        order = [*names, *implied, None]
        picks = tuple(map(order.index, [*(slot.name for slot in slots), None, None]))
        shape, rest = (compiled.threads, compiled.shared_memory), (*implied.values(), None)
        keep = [value for value in call.meta.values() if isinstance(value, _BY_IDENTITY)]
        self.remember(
            args, kwargs, state, Repeat(variant.build(), *shape, picks, rest, implied, keep)
        )


def _ready(candidates: list[Candidate], scope: Scope) -> Candidate | None:
    """Return the one to give the driver now, if the launch need not be deferred."""
    first = candidates[0]
    if any(_varies(one.grid) for one in candidates):
        return None
    if scope.capture is not None:
        # A graph is built when its block ends, so there is no later, and no data to tune on.
        return next(usable(candidates))
    return first if len(candidates) == 1 and first.variant.launcher else None


def _varies(grid: Any) -> bool:
    extents = grid if isinstance(grid, tuple | list) else [grid]
    return any(isinstance(extent, Parameter) for extent in extents)


def _scratch(state: DeviceState, nbytes: int) -> Any:
    return overwrite(allocate(state, (nbytes,), np.dtype(np.uint8)))
