"""A launch that cannot be a driver's command at the call: it is new, untuned or interpreted.

Its arguments are checked and tracked as usual, through a draft of the kernel. Its step is then a
function, which runs once the kernel is compiled and the task's turn has come.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._arrays import Array
from .._backends import HOST, Launch
from .._calls import Address, unmarked
from .._engine import FENCE, WRITES, Access, Step, Work, host_step
from .._errors import CompileError, OutOfMemoryError
from .decorators import Choice
from .operations import Reach
from .signature import Path
from .source import require_unchanged
from .tuning import Stopwatch, Written
from .variant import Dim3, Variant


class Candidate(NamedTuple):
    """One way to run a launch."""

    variant: Variant
    values: list[Any]
    grid: Dim3
    config: Any

    def pointers(self) -> dict[Path, Any]:
        pairs = zip(self.variant.signature.slots, self.values, strict=True)
        return {slot.path: value for slot, value in pairs if slot.is_pointer}

    def at(self, addresses: dict[Path, int]) -> Candidate:
        """Return it with these pointers."""
        pairs = zip(self.variant.signature.slots, self.values, strict=True)
        values = [Address(addresses[s.path]) if s.path in addresses else v for s, v in pairs]
        return self._replace(values=values)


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
    """The submitter sets it up, and then only the step's worker uses it."""

    def __init__(
        self, candidates: list[Candidate], choice: Choice | None, may_tune: bool, capturing: bool
    ) -> None:
        first = candidates[0]
        self._candidates, self._choice, self._capturing = candidates, choice, capturing
        self._state = first.variant.state
        self._interprets = first.variant.interpreted is not None
        self._tunes = may_tune and len(candidates) > 1 and not self._interprets
        if any(_arrays_of(other) != _arrays_of(first) for other in candidates[1:]):
            raise TypeError(f"{first.variant.name}: its configurations pass different arrays")
        self.draft = first.variant.draft({n for one in candidates for n in one.variant.written})
        self._written: list[Written] = []
        self._accesses: tuple[Access, ...] = ()
        #: Memory of our own, which must outlive the work.
        self._keep: list[object] = []

    def replace(self, planned: Step) -> Step:
        """Return the step that stands in for the draft's. From now on this holds no array."""
        (command,) = planned.commands
        assert isinstance(command, Launch)
        addresses = self._note_pointers(command)
        self._candidates = [candidate.at(addresses) for candidate in self._candidates]
        self._accesses = accesses = planned.accesses
        if self._capturing:
            return host_step(self._interpret, self._state.context.runtime.functions, accesses)
        needed = self._candidates if self._tunes else self._candidates[:1]
        accesses += tuple(candidate.variant.start() for candidate in needed)
        work = self._interpret if self._interprets else self._launch
        step = Step(Work.ENQUEUE, accesses, function=work, device=planned.device, keep=self._keep)
        # Both keep the stream's thread, which is better not kept waiting for earlier work.
        step.weight, step.after_completion = 1, self._interprets or self._tunes
        return step

    def _note_pointers(self, command: Launch) -> dict[Path, int]:
        first, addresses = self._candidates[0], {}
        rows = first.variant.signature.slots, first.values, command.function.parameters
        for slot, given, parameter, data in zip(*rows, _arguments(command), strict=False):
            if slot.is_pointer:
                addresses[slot.path] = address = int.from_bytes(data, "little")
                array, mode = unmarked(given)
                if address and (not parameter.const if mode is None else mode & WRITES):
                    device = array._view.device if isinstance(array, Array) else HOST
                    self._written.append(Written(slot.path, address, array.nbytes, device))
        return addresses

    def _interpret(self, stream: int | None = None) -> None:
        chosen, engine = self._first(), self._state.context.engine
        assert chosen.variant.interpreted is not None
        require_unchanged(chosen.variant.source.bindings)
        if command := self._command(chosen):
            readable = [_span(access) for access in self._accesses]
            writable = [_span(access) for access in self._accesses if access.mode & WRITES]
            reach = Reach(readable, writable, lambda: engine.fault is not None)
            chosen.variant.interpreted.run(command.grid, _arguments(command), reach)

    def _launch(self, number: int) -> None:
        runtime = self._state.context.runtime
        stream = runtime.streams[number].stream
        chosen = self._tune(stream) if self._tunes else self._first()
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
        return min(candidates, key=lambda one: watch.seconds(self._command(one.at(watch.copies))))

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


def _arrays_of(candidate: Candidate) -> dict[Path, int]:
    return {path: id(unmarked(value)[0]) for path, value in candidate.pointers().items()}


def _arguments(launch: Launch) -> list[bytes]:
    return [launch.parameters[one.offset :][: one.size] for one in launch.function.parameters]


def _span(access: Access) -> tuple[int, int]:
    start, run, axes = access.region
    return start, start + run + sum(stride * (count - 1) for stride, count in axes)
