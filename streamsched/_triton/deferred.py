"""A launch that cannot be a driver's command at the call: it is new, or untuned.

Its arguments are checked and tracked as usual, through a draft of the kernel. Its step is then a
function, which runs once the kernel is compiled and the task's turn has come.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from .._arrays import view_of
from .._backends import GPU_BACKENDS, HOST, Inspection, Launch, Span
from .._containers import Arguments, unmarked
from .._engine import FENCE, READ, WRITES, Row, Step, Work
from .._errors import CompileError, OutOfMemoryError
from .._kernels import Address, sizes, spans_of
from .._memory import View, fill_commands, fill_on_host
from .._runtime import Planner, Runtime, Scope
from .decorators import Choice
from .signature import Path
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


class Deferred(Planner):
    """Plans such a launch, and in a graph again for each replay. Immutable, and holds no array."""

    def __init__(
        self, candidates: list[Candidate], choice: Choice | None, zeroed: tuple[str, ...]
    ) -> None:
        first = candidates[0]
        self._draft = first.variant.draft({n for one in candidates for n in one.variant.written})
        self._choice, self._zeroed = choice, zeroed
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

    def plan(self, row: Row, scope: Scope, arguments: tuple[Any, ...]) -> None:
        """`arguments` are the grids, `uses`, and then the first candidate's values."""
        runtime, (grids, uses, *values) = scope.state.runtime, arguments
        planned = self._draft.draft(row, scope, (*sizes.Sizes(1, 1), uses, *values, None, None))
        shared, written = self._bound(runtime, planned, values)
        candidates = []
        for (variant, config, changes), grid in zip(self._options, grids, strict=True):
            own = [
                changes.get(slot.path, shared.get(slot.path)) for slot in variant.signature.slots
            ]
            candidates.append(Candidate(variant, own, variant.checked_grid(grid), config))
        # What it reaches through `uses` could not be swapped for copies.
        used = Row(runtime.engine.driver, row.name)
        Arguments(runtime, used, row.name).add_uses(uses)
        zeroed = [one.view for one in written if one.name in self._zeroed]
        spans = list(spans_of(row)) if runtime.check else []
        run = _Run(candidates, self._choice, spans, written, zeroed)
        row.add(run.step(may_tune=not any(access.writes for access in used.accesses())))

    def _bound(
        self, runtime: Runtime, planned: Step, values: Sequence[Any]
    ) -> tuple[dict[Path, Any], list[Written]]:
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
                view = view_of(runtime, self._draft.name, slot.name, value, READ)
                written.append(Written(slot.path, slot.name, view))
        return shared, written


class _Awaited(Inspection):
    """Stands for the inspection of a launch that is yet to be made."""

    of_launch: Inspection | None = None

    def judge(self, name: str) -> None:
        if self.of_launch is not None:
            self.of_launch.judge(name)


class _Run:
    """One such launch. Only its step's worker uses it."""

    def __init__(
        self,
        candidates: list[Candidate],
        choice: Choice | None,
        spans: list[Span],
        written: list[Written],
        zeroed: list[View],
    ) -> None:
        self._candidates, self._choice = candidates, choice
        self._spans, self._written, self._zeroed = spans, written, zeroed
        self._state = candidates[0].variant.state
        self._inspection = _Awaited()
        #: Memory of our own, which must outlive the work.
        self._keep: list[object] = [self._inspection]

    def step(self, may_tune: bool) -> Step:
        # The CPU device's times say nothing of a GPU's.
        on_gpu = self._state.device.backend in GPU_BACKENDS
        tunes = may_tune and len(self._candidates) > 1 and on_gpu
        gates = [one.variant.start() for one in self._candidates[: None if tunes else 1]]
        step = Step(
            Work.ENQUEUE, tuple(gates), function=partial(self._launch, tunes), keep=self._keep
        )
        step.device, step.weight = self._state.number, 1
        step.inspections = [self._inspection]
        # These keep the stream's thread, which is better not kept waiting for earlier work.
        step.after_completion = tunes or bool(self._zeroed)
        return step

    def _launch(self, tunes: bool, number: int) -> None:
        runtime = self._state.runtime
        stream = runtime.own_streams[number].stream
        for view in self._zeroed:
            zero = bytes(view.dtype.itemsize)
            if view.device == HOST:
                fill_on_host([(view, zero)])
                continue
            for fill in fill_commands(view, zero, runtime.copier.mover.max_pitch):
                runtime.backend.enqueue(stream, fill)
        chosen = self._tune(stream) if tunes else self._first()
        if command := self._command(chosen):
            if runtime.check:
                spans = [*self._spans, *command.function.statics]
                command.inspection = self._inspection.of_launch = runtime.backend.inspect(spans)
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
        values = variant.complete(candidate.values, candidate.grid, None, self._allocate)
        row = Row(self._state.runtime.engine.driver, variant.name)
        step = variant.build().draft(row, Scope(self._state), values)
        return next((one for one in step.commands if isinstance(one, Launch)), None)

    def _allocate(self, nbytes: int) -> Address:
        allocator = self._state.allocator
        block = allocator.allocate(nbytes, insist=False)
        # At the limit a block may still have users, and it is too late to be ordered after them.
        if self._state.runtime.engine.blockers(block.tracker.whole(FENCE))[0]:
            raise allocator.exhausted(nbytes)
        self._keep.append(block)
        self._spans.append(Span(block.address, block.address + nbytes, "its scratch memory", True))
        return Address(block.address)


def _arguments(launch: Launch) -> list[bytes]:
    return [launch.parameters[one.offset :][: one.size] for one in launch.function.parameters]
