"""A bound launch as a Python command, for the back ends and the stages that read one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final

from .._arrays import Array
from .._backends import HOST, Launch, Span
from .._containers import unmarked
from .._engine import READ, WRITES, Access, Row, Step
from . import sizes

if TYPE_CHECKING:
    from .native import Launcher

#: Of a strided array, the simulator's judge is told this many rows.
_RUNS_AUDITED: Final = 1024


def completed(
    launcher: Launcher, row: Row, command: Launch, given: tuple[Any, ...], device: int, kind: int
) -> Step:
    _, _, _, cooperative, cluster, _, *args = given
    sizes.together(launcher.name, command, cooperative, cluster)
    command.lengths = tuple(_length(unmarked(arg)[0]) for arg in args)
    command.function.check(command)
    if launcher.runtime.backend.audits:
        command.touches = tuple(_touches(row.accesses()))
    commands = [command] if all(command.grid) else []
    step = Step(commands=commands, device=device, kind=kind, keep=(launcher.module, launcher))
    if launcher.runtime.check:
        spans = itertools.chain(spans_of(row), command.function.statics)
        if inspection := launcher.runtime.backend.inspect(spans):
            command.inspection, step.inspections = inspection, [inspection]
            step.keep = step.keep, inspection
    return step


def spans_of(row: Row) -> Iterator[Span]:
    """Yield all that the open step touches. A strided array counts with its gaps."""
    operands = row.operands or ()
    labels = {
        one.region[0]: str(label) for view, _, label in operands for one in view.accesses(READ)
    }
    for access in row.accesses():
        start, run, axes = access.region
        stop = start + run + sum(stride * (count - 1) for stride, count in axes)
        if start:
            yield Span(start, stop, labels.get(start, "an array"), bool(access.mode & WRITES))


def _length(value: object) -> int:
    return value.nbytes if isinstance(value, Array) and value._view.device != HOST else 0


def _touches(accesses: Sequence[Access]) -> Iterator[tuple[int, int, bool]]:
    for access in accesses:
        start, run, axes = access.region
        steps = itertools.product(*(range(0, stride * count, stride) for stride, count in axes))
        if start:  # Else it is a global whose place is unknown.
            for offsets in itertools.islice(steps, _RUNS_AUDITED):
                yield start + sum(offsets), run, access.writes
