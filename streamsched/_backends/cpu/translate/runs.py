"""Reorders a block of code into few runs, each of which is one loop over lanes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .op import Statement


def needs(statements: Iterable[Statement]) -> set[str]:
    """Return the registers that are read before they are set."""
    needed, defined = set[str](), set[str]()
    for one in statements:
        needed |= one.uses - defined
        defined |= one.defines
    return needed


def defines(statements: Iterable[Statement]) -> set[str]:
    return {name for one in statements for name in one.defines}


def in_runs(statements: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Arithmetic takes the even phases, and effects the odd. Each goes as early as it can."""
    phases: defaultdict[int, list[Statement]] = defaultdict(list)
    read, written, last_effect = Counter[str](), Counter[str](), 1
    for one in statements:
        if not (one.has_effects or one.defines):
            continue
        after = [written[name] for name in one.uses | one.defines]
        phase = max([0, *after, *(read[name] for name in one.defines)])
        phase += (phase + one.has_effects) % 2
        if one.has_effects:
            last_effect = phase = max(phase, last_effect)
        phases[phase].append(one)
        for name in one.uses:
            read[name] = max(read[name], phase)
        for name in one.defines:
            written[name] = phase
    for phase, found in sorted(phases.items()):
        yield from _gathered(found) if phase % 2 else [found]


def _gathered(effects: Sequence[Statement]) -> list[list[Statement]]:
    """Gather the loads that go through one register, between any other effects."""
    runs: list[list[Statement]] = []
    joinable: dict[object, list[Statement]] = {}
    read, written = set[str](), set[str]()
    for one in effects:
        load = one.transfer if one.defines else None
        if load is None or written & (one.uses | one.defines) or read & one.defines:
            joinable, read, written = {}, set(), set()
        if load is None:
            runs.append([one])
            continue
        if (key := (load.base, load.origin, load.size, one.guard)) not in joinable:
            runs.append(joinable.setdefault(key, []))
        joinable[key].append(one)
        read, written = read | one.uses, written | one.defines
    return runs
