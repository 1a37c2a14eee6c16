"""Cuts the large copies of low-priority tasks into pieces, between which other copies can pass."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Final

from .._backends import Copy
from .._engine import Priority, Route, Step

#: Under a millisecond over PCIe, and long enough that the next can be issued meanwhile.
PIECE: Final = 8 << 20


def paced(steps: list[Step], priority: int) -> list[Step]:
    """A copy engine knows no priority, and runs each command to its end."""
    if priority != Priority.LOW:
        return steps
    return [piece for step in steps for piece in _pieces(step)]


def _pieces(step: Step) -> list[Step]:
    if step.route == Route.COMPUTE:
        return [step]
    batches: list[list[Copy]] = []
    room = 0
    for command in step.commands:
        if not isinstance(command, Copy) or command.dst_device == command.src_device:
            return [step]
        for part in _cut(command):
            if part.width * part.height > room:
                batches.append([])
                room = PIECE
            batches[-1].append(part)
            room -= part.width * part.height
    if len(batches) < 2:
        return [step]
    # The first waits for the earlier users of its bytes, and the last is what later ones wait for.
    bare = dataclasses.replace(step, keep=None, nbytes=0)
    return [
        dataclasses.replace(bare, commands=batches[0]),
        *(dataclasses.replace(bare, commands=batch, accesses=()) for batch in batches[1:-1]),
        dataclasses.replace(step, commands=batches[-1]),
    ]


def _cut(copy: Copy) -> Iterator[Copy]:
    rows = max(PIECE // copy.width, 1)
    for row in range(0, copy.height, rows):
        for at in range(0, copy.width, PIECE):
            dst, src = copy.dst + row * copy.dst_pitch + at, copy.src + row * copy.src_pitch + at
            size = min(PIECE, copy.width - at), min(rows, copy.height - row)
            pitches = copy.dst_pitch, copy.src_pitch
            yield Copy(dst, copy.dst_device, src, copy.src_device, *size, *pitches)
