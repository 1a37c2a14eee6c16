"""Binds a launch's arrays. One that starts where no binding can goes through a scratch buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..commands import Copy
from .arguments import Argument
from .memory import Memory, Place, aligned

if TYPE_CHECKING:
    from .driver import Window


class Detour(NamedTuple):
    home: Place
    scratch: Place
    #: Only its width counts.
    copy: Copy
    is_written: bool


class Bindings(NamedTuple):
    windows: tuple[Window, ...]
    detours: list[Detour]


class _Given(NamedTuple):
    start: int
    stop: int
    argument: Argument

    @property
    def is_written(self) -> bool:
        return not self.argument.parameter.const


class Arrangement(NamedTuple):
    given: list[_Given]
    clusters: list[list[_Given]]


def arrange(
    memory: Memory,
    arguments: Sequence[Argument],
    addresses: Sequence[int],
    lengths: Sequence[int],
    measures: bool,
) -> Arrangement:
    """Raise `ValueError` for what cannot be bound. A kernel `measures` by `arrayLength`.

    It looks up no address, since in a capture some only stand for arrays to come.
    """
    given = [
        _Given(address, address + _bound_bytes(memory, one, address, nbytes, measures), one)
        for one, address, nbytes in zip(arguments, addresses, lengths, strict=True)
    ]
    return Arrangement(given, _clusters([one for one in given if one.start], memory.alignment))


def bind(memory: Memory, arrangement: Arrangement) -> Bindings:
    given, clusters = arrangement
    # An empty array is never read, by a kernel that is right.
    room = aligned(max((one.argument.layout.size for one in given if not one.start), default=0))
    moved: list[tuple[int, list[_Given]]] = []
    for cluster in clusters:
        if cluster[0].start % memory.alignment:
            moved.append((room, cluster))
            room += aligned(max(one.stop for one in cluster) - cluster[0].start)
    scratch = Place(memory.scratch(room) if room else None, 0)
    places = {one: memory.locate(one.start) if one.start else scratch for one in given}
    detours = []
    for offset, cluster in moved:
        start, stop = cluster[0].start, max(one.stop for one in cluster)
        copy, is_written = Copy(0, 0, 0, 0, stop - start), any(one.is_written for one in cluster)
        detours.append(Detour(places[cluster[0]], scratch.plus(offset), copy, is_written))
        places |= {one: scratch.plus(offset + one.start - start) for one in cluster}
    return Bindings(tuple((*places[one], one.stop - one.start) for one in given), detours)


def _bound_bytes(
    memory: Memory, argument: Argument, address: int, nbytes: int, measures: bool
) -> int:
    label, layout = argument.label, argument.layout
    if not address and layout.is_open and layout.element:
        if measures:
            raise ValueError(f"{label} got no elements, and arrayLength in WGSL is never 0")
        return aligned(layout.size, 4)
    if address and not nbytes:
        raise ValueError(
            f"{label} got host memory, which WGSL cannot reach; upload it with sched.to_device"
        )
    if nbytes < layout.size:
        raise ValueError(f"{label} needs at least {layout.size} bytes, and got {nbytes}")
    if not layout.is_open:
        nbytes = layout.size
    if nbytes % 4:
        raise ValueError(f"{label} got {nbytes} bytes, and WebGPU binds only multiples of 4")
    most = memory.device.limits.max_argument_bytes
    if most is not None and nbytes > most:
        raise ValueError(
            f"{label} got {nbytes} bytes, past the device's limit, max_argument_bytes={most}; "
            "launch on slices"
        )
    return nbytes


def _clusters(given: list[_Given], alignment: int) -> list[list[_Given]]:
    """Group the arrays that must stay together, since the kernel may see its writes through any."""
    clusters: list[list[_Given]] = []
    for one in sorted(given, key=lambda one: one.start):
        joined = [one]
        for cluster in clusters.copy():
            tied = [
                at for at in cluster if at.stop > one.start and (at.is_written or one.is_written)
            ]
            if tied and (one.start - tied[0].start) % alignment:
                raise ValueError(
                    f"{one.argument.label} overlaps {tied[0].argument.parameter.spelling}, and one "
                    f"is written; then WebGPU needs their starts a multiple of {alignment} bytes "
                    "apart, so copy one"
                )
            if tied:
                clusters.remove(cluster)
                joined += cluster
        clusters.append(sorted(joined, key=lambda one: one.start))
    return clusters
