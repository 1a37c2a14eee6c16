"""What a graph touches, seen from outside."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from .._engine import FENCE, INCIDENTAL, PROVISIONAL, READS, WRITES, Access


def footprint(tasks: Iterable[Sequence[Access]], hidden: Collection[int]) -> list[Access]:
    """Return the accesses of tasks as those of one. It does not read what it has first written.

    Nobody could mend the bytes of a `hidden` tracker, so a failure does not spoil them.
    """
    found: list[Access] = []
    known: dict[object, int] = {}
    written: set[int] = set()
    for accesses in tasks:
        for access in sorted(accesses, key=lambda access: not access.mode & READS):
            if access.tracker in hidden:
                access = access.with_mode(FENCE)
            incidental = access.mode & INCIDENTAL
            key = access.tracker, access.region, incidental
            earlier = known.get(key, 0)
            mode = access.mode & ~earlier & ~(READS if earlier & WRITES else 0)
            known[key] = earlier | access.mode
            if mode:
                provisional = PROVISIONAL if access.tracker in written else 0
                found.append(access.with_mode(mode | provisional | incidental))
            if access.mode & WRITES:
                written.add(access.tracker)
    return found
