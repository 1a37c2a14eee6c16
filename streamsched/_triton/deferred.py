"""A launch that cannot be a driver's command at the call: it is new, untuned or interpreted.

Its arguments are checked and tracked as usual, through a draft of the kernel. Its step is then a
function, which runs once the kernel is compiled and the task's turn has come.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._arrays import Array
from .._backends import HOST, Launch
from .._calls import Address, Arguments, Plan, general, sizes, unmarked
from .._engine import FENCE, WRITES, Access, Step, Work
from .._errors import CompileError, OutOfMemoryError
from .._runtime import Context, Scope
from .decorators import Choice
from .operations import Reach
from .signature import Path
from .source import require_unchanged
from .tuning import Stopwatch, Written
from .variant import Variant


class Candidate(NamedTuple):
    """One way to run a launch."""

    variant: Variant
    #: One for each slot.
    values: list[Any]
    grid: Any
    config: Any

    def by_path(self) -> dict[Path, Any]:
        paths = (slot.path for slot in self.variant.signature.slots)
        return dict(zip(paths, self.values, strict=True))

    def having(self, values: dict[Path, Any]) -> Candidate:
        """Return it with these values in place of its own."""
        return self._replace(values=[values.get(*pair) for pair in self.by_path().items()])


def usable(candidates: Sequence[Candidate]) -> Iterator[Candidate]:
    """Yield those that compile and fit the device. If none does, raise the first one's error."""
    found = False
    for candidate in candidates:
        try:
            candidate.variant.build()
        except CompileError:
            continue
        found = True
        yield candidate
    if not found:
        candidates[0].variant.build()


class Deferred:
    """Plans such a launch, and in a graph again for each replay. Immutable, and holds no array."""

    def __init__(self, candidates: list[Candidate], choice: Choice | None) -> None:
        first = candidates[0]
        self._draft = first.variant.draft({n for one in candidates for n in one.variant.written})
        self._choice = choice
        self._slots = first.variant.signature.slots
        #: For each, its variant, its configuration and the numbers that differ from the first's.
        self._options: list[tuple[Variant, Any, dict[Path, Any]]] = []
        shared = {path: unmarked(value)[0] for path, value in first.by_path().items()}
        for one in candidates:
            own = one.by_path().items()
            changes = {at: value for at, value in own if unmarked(value)[0] is not shared.get(at)}
            if not all(isinstance(value, int | float) for value in changes.values()):
                raise TypeError(f"{first.variant.name}: its configurations pass different arrays")
            self._options.append((one.variant, one.config, changes))

    def plan(
        self, context: Context, scope: Scope, name: str, grids: Any, uses: Any, *values: Any
    ) -> Plan:
        """`values` are those of the first candidate."""
        args, shape = (*values, None, None), sizes.Sizes(1, 1)
        plan = general.plan_launch(context, scope, name, self._draft, shape, uses, *args)
        (planned,) = plan.steps
        shared, written = self._bound(planned, values)
        candidates = []
        for (variant, config, changes), grid in zip(self._options, grids, strict=True):
            own = [
                changes.get(slot.path, shared.get(slot.path)) for slot in variant.signature.slots
            ]
            candidates.append(Candidate(variant, own, variant.checked_grid(grid), config))
        # What it reaches through `uses` could not be swapped for copies.
        may_tune = not any(one.mode & WRITES for one in Arguments(context, name, uses).operands)
        run = _Run(candidates, self._choice, planned.accesses, written)
        return plan._replace(steps=[run.step(may_tune)])

    def _bound(self, planned: Step, values: Sequence[Any]) -> tuple[dict[Path, Any], list[Written]]:
        """Return the values with addresses for their arrays, and the arrays that are written."""
        (command,) = planned.commands
        assert isinstance(command, Launch)
        shared, written = {}, []
        rows = self._slots, values, command.function.parameters
        for slot, given, parameter, data in zip(*rows, _arguments(command), strict=False):
            value, mode = unmarked(given)
            address = int.from_bytes(data, "little") if slot.is_pointer else 0
            shared[slot.path] = Address(address) if slot.is_pointer else value
            if address and (not parameter.const if mode is None else mode & WRITES):
                device = value._view.device if isinstance(value, Array) else HOST
                written.append(Written(slot.path, address, value.nbytes, device))
        return shared, written


class _Run:
    """One such launch. Only its step's worker uses it."""

    def __init__(
        self,
        candidates: list[Candidate],
        choice: Choice | None,
        accesses: tuple[Access, ...],
        written: list[Written],
    ) -> None:
        self._candidates, self._choice = candidates, choice
        self._accesses, self._written = accesses, written
        self._state = candidates[0].variant.state
        #: Memory of our own, which must outlive the work.
        self._keep: list[object] = []

    def step(self, may_tune: bool) -> Step:
        interprets = self._candidates[0].variant.interpreted is not None
        tunes = may_tune and len(self._candidates) > 1 and not interprets
        gates = [one.variant.start() for one in self._candidates[: None if tunes else 1]]
        work = self._interpret if interprets else partial(self._launch, tunes)
        step = Step(Work.ENQUEUE, (*self._accesses, *gates), function=work, keep=self._keep)
        step.device, step.weight = self._state.number, 1
        # Both keep the stream's thread, which is better not kept waiting for earlier work.
        step.after_completion = interprets or tunes
        return step

    def _interpret(self, number: int) -> None:
        chosen, engine = self._first(), self._state.context.engine
        assert chosen.variant.interpreted is not None
        require_unchanged(chosen.variant.source.bindings)
        if command := self._command(chosen):
            readable = [_span(access) for access in self._accesses]
            writable = [_span(access) for access in self._accesses if access.mode & WRITES]
            reach = Reach(readable, writable, lambda: engine.fault is not None)
            chosen.variant.interpreted.run(command.grid, _arguments(command), reach)

    def _launch(self, tunes: bool, number: int) -> None:
        runtime = self._state.context.runtime
        stream = runtime.streams[number].stream
        chosen = self._tune(stream) if tunes else self._first()
        if command := self._command(chosen):
            runtime.backend.enqueue(stream, command)

    def _first(self) -> Candidate:
        chosen = next(usable(self._candidates))
        if self._choice is not None:
            self._choice.settle(chosen.config)
        return chosen

    def _tune(self, stream: Any) -> Candidate:
        choice = self._choice
        assert choice is not None
        with choice.tuning:  # Another task may be at it, or have done it.
            left = [one for one in self._candidates if one.config in choice.configs]
            best, *others = candidates = list(usable(left))
            # With no room for the copies any will do, and a later launch tries again.
            with contextlib.suppress(OutOfMemoryError):
                best = self._fastest(candidates, stream) if others else best
                choice.settle(best.config)
        return best

    def _fastest(self, candidates: list[Candidate], stream: Any) -> Candidate:
        watch = Stopwatch(self._state, stream, self._written, self._allocate)
        copies = {path: Address(address) for path, address in watch.copies.items()}
        return min(candidates, key=lambda one: watch.seconds(self._command(one.having(copies))))

    def _command(self, candidate: Candidate) -> Launch | None:
        """Return `None` for an empty grid."""
        variant = candidate.variant
        values, shape = variant.complete(candidate.values, candidate.grid, self._allocate)
        step, _ = variant.build().step(values, shape, self._state)
        return next((one for one in step.commands if isinstance(one, Launch)), None)

    def _allocate(self, nbytes: int) -> Address:
        allocator = self._state.context.runtime.allocators[self._state.number]
        block = allocator.allocate(nbytes, insist=False)
        # At the limit a block may still have users, and it is too late to be ordered after them.
        if self._state.context.engine.blockers(block.tracker.whole(FENCE))[0]:
            raise allocator.exhausted(nbytes)
        self._keep.append(block)
        return Address(block.address)


def _arguments(launch: Launch) -> list[bytes]:
    return [launch.parameters[one.offset :][: one.size] for one in launch.function.parameters]


def _span(access: Access) -> tuple[int, int]:
    start, run, axes = access.region
    return start, start + run + sum(stride * (count - 1) for stride, count in axes)
