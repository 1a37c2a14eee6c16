"""`check=True`: compares memory before and after a task with what the task declared.

Each task gains a last step, its verdict. Verdicts meet on the trackers' shadows, so one that fails
also fails those of the tasks that depend on it, while the work itself is still issued ahead.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Final, NamedTuple

import numpy as np

from .._arrays import GUARD, Operand
from .._backends import HOST, Command, Fill, Inspection
from .._engine import (
    ANY_STREAM,
    FENCE,
    MAX_WEIGHT,
    OBSERVE,
    PROVISIONAL,
    WRITES,
    Access,
    Route,
    Row,
    Step,
    Tracker,
    Work,
    host_step,
)
from .._errors import HazardError, OutOfMemoryError
from .._memory import View, host_view, raw
from .._runtime import Runtime, Scope

_BYTE: Final = np.dtype(np.uint8)
# Fresh memory may well hold the very zeros that a kernel writes by mistake.
_PATTERN: Final = b"\xa5\x5a\xc3\x3c"


class _Watch(NamedTuple):
    view: View
    complaint: str


def add_checks(row: Row, scope: Scope) -> None:
    """A row with operands has a single step."""
    row.watch()
    runtime, name, steps, operands = scope.state.runtime, row.name, row.steps(), row.operands
    shadows = tuple(access.shadow() for step in steps for access in step.accesses)
    verdict = Step(Work.JOIN)
    if operands:
        (step,) = steps
        if scope.stream != ANY_STREAM and step.work != Work.HOST:
            if step.device != scope.state.number:
                raise scope.misplaced(name, step.device)
            step.stream = scope.stream
        check = _Check(runtime, name, step, [one for one in operands if one.view.nbytes])
        *steps, verdict = check.on_device() or [check.on_host(), verdict]
    elif inspections := [one for step in steps for one in step.inspections]:
        verdict = host_step(partial(_hear, inspections, name), runtime.overseers)
    if steps[0].work == Work.HOST and not steps[0].harmless:
        # It waits for completion anyway, so it need not run on what a verdict will condemn.
        # A provisional read is left to the verdict, which knows what the task writes first.
        needed = [shadow for shadow in shadows if not shadow.mode & PROVISIONAL]
        blind = [shadow.with_mode(shadow.mode & ~WRITES) for shadow in needed]
        steps[0] = dataclasses.replace(steps[0], accesses=(*steps[0].accesses, *blind))
    if scope.stream != ANY_STREAM:
        # A function on a named stream may count on the tasks before it having been judged.
        order = runtime.verdicts_on[scope.stream]
        shadows += (order.whole(OBSERVE),)
        if any(step.work == Work.ENQUEUE for step in steps):
            steps[0].accesses += (order.whole(FENCE),)
    verdict.accesses, verdict.verdict, verdict.harmless = shadows, True, True
    row.replace([*row.guards, *steps, verdict])


def _hear(inspections: Sequence[Inspection], name: str) -> None:
    for inspection in inspections:
        inspection.judge(name)


class _Check:
    def __init__(
        self, runtime: Runtime, name: str, step: Step, operands: Sequence[Operand]
    ) -> None:
        self._runtime = runtime
        self._name = name
        self._step = step
        self._observed: tuple[Access, ...] = ()
        self._borrowed: list[tuple[_Watch, bytes]] = []
        self._paddings: list[View] = []
        watches = []
        for view, mode, label in operands:
            lent = isinstance(view.owner, np.ndarray)
            changed = f"the host changed {label} while the task had borrowed it"
            if lent and not runtime.engine.blockers(view.accesses(OBSERVE)[0])[0]:
                self._borrowed.append((_Watch(view, changed), self._read(view)))
            if not mode & WRITES:
                wrote = f"wrote to {label}, which it declared read-only"
                watches.append(_Watch(view, f"{wrote}, or {changed}" if lent else wrote))
                self._observed += view.accesses(OBSERVE)
            if view.owner is None and view.contiguous:  # It lies in a pool block, with padding.
                watches.append(_Watch(self._guard(view), f"wrote past the end of {label}"))
        written = [operand.view for operand in operands if operand.mode & WRITES]
        self._watches = [watch for watch in watches if not any(map(watch.view.overlaps, written))]

    def _guard(self, view: View) -> View:
        stop, end = view.address + view.nbytes, view.tracker.stop
        # Other tasks may rightly write the rest of a slice's parent, but not meanwhile.
        self._observed += view.at(stop, (min(GUARD, end - stop),), None, _BYTE).accesses(OBSERVE)
        if stop + GUARD > end:
            # Each task lays the pattern anew, so those that share the padding take turns.
            self._paddings.append(view.at(end, (GUARD // 4,), None, np.dtype(np.uint32)))
            self._observed += self._paddings[-1].accesses(FENCE)
        return view.at(stop, (GUARD,), None, _BYTE)

    # With the snapshots taken on the device, so that the task is issued ahead as usual

    def on_device(self) -> list[Step]:
        """Return the snapshots, the task and the verdict; or nothing, if the device cannot."""
        step, copier = self._step, self._runtime.copier
        if step.work == Work.HOST or step.after_completion:
            return []
        first = [watch.view for watch, _ in self._borrowed] + [one.view for one in self._watches]
        views = first + [watch.view for watch in self._watches]
        offsets = np.cumsum([0, *[-(-view.nbytes // GUARD) * GUARD for view in views]]).tolist()
        try:
            block = self._runtime.scratch[step.device].allocate(offsets[-1] or 1, insist=False)
        except OutOfMemoryError:
            return []
        copies = [
            View(block.address + offset, view.shape, None, view.dtype, step.device, block.tracker)
            for view, offset in zip(views, offsets, strict=False)
        ]
        pairs = list(zip(copies, views, strict=True))
        before = copier.direct(pairs[: len(first)], step.device)
        after = copier.direct(pairs[len(first) :], step.device)
        if before is None or after is None or {before.device, after.device} != {step.device}:
            return []
        word = int.from_bytes(_PATTERN, "little")
        fills: list[Command] = [Fill(one.address, word, 4, GUARD // 4) for one in self._paddings]
        before.commands = [*fills, *before.commands]
        if len(before.commands) > MAX_WEIGHT or any(
            one.device != step.device or one.address % 4 for one in self._paddings
        ):
            return []
        before.route = after.route = Route.COMPUTE
        before.harmless, before.keep = True, block
        # The loan of a host array lasts until the device gets to the task, so look no sooner.
        before.accesses = (*[a.with_mode(a.mode & FENCE) for a in step.accesses], *self._observed)
        after.accesses = self._observed
        verdict = host_step(partial(self._judge, copies), self._runtime.overseers)
        return [before, step, after, verdict]

    def _judge(self, copies: list[View]) -> None:
        _hear(self._step.inspections, self._name)
        taken = iter(copies)
        for watch, lent in self._borrowed:
            self._expect(watch, lent, next(taken))
        before = [self._read(next(taken)) for _ in self._watches]
        for watch, snapshot, after in zip(self._watches, before, taken, strict=True):
            self._expect(watch, snapshot, after)

    # As a host job, which can do anything

    def on_host(self) -> Step:
        step = self._step
        job = host_step(self._run_watched, self._runtime.overseers, step.accesses + self._observed)
        job.nbytes, job.keep, job.device, job.lane = step.nbytes, step.keep, step.device, step.lane
        return job

    def _run_watched(self) -> object:
        runtime, step = self._runtime, self._step
        if self._borrowed and step.limiter != runtime.functions:
            # The loan lasts until the device gets to the task, so look no sooner.
            self._run(Step(device=step.device, route=Route.TRANSFER))
        for watch, lent in self._borrowed:
            self._expect(watch, lent, watch.view)
        for padding in self._paddings:
            self._run(runtime.copier.plan_fill([(padding, _PATTERN)], "check", 0))
        before = [self._read(watch.view) for watch in self._watches]
        value = self._run(step, self._name)
        _hear(step.inspections, self._name)
        for watch, snapshot in zip(self._watches, before, strict=True):
            self._expect(watch, snapshot, watch.view)
        return value

    def _expect(self, watch: _Watch, snapshot: bytes, view: View) -> None:
        if self._read(view) != snapshot:
            raise HazardError(f"{self._name}: {watch.complaint}")

    def _read(self, view: View) -> bytes:
        if view.device == HOST:
            return raw(view).tobytes()
        copy = host_view(np.empty(view.shape, view.dtype), Tracker())
        self._run(self._runtime.copier.job([(copy, view)], "check"))
        return raw(copy).tobytes()

    def _run(self, step: Step, name: str = "check") -> object:
        # The job holds its accesses, and its place in the order of a named stream.
        inner = dataclasses.replace(step, accesses=(), nbytes=0, unordered=True)
        return self._runtime.engine.block(self._runtime.engine.submit(name, [inner]))
