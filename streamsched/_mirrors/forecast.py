"""Guesses which piece will go unused for longest, from when each was used before."""

from __future__ import annotations

import itertools
import random
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Final

from .backing import Piece

#: Of more pieces than this, a random sample stands for all.
_SAMPLE: Final = 128
#: The pieces of the last few uses go last, since to wait for their tasks would idle the device.
_RECENT: Final = 6
#: Evicted boxes are remembered, up to so many for each piece that is resident.
_MEMORY: Final = 256


@dataclass(slots=True)
class _History:
    last: int
    #: The longest recent interval between its uses; 0 if it has had only one.
    gap: float = 0


class Forecast:
    """The pieces of one device. Time is counted in their uses.

    Loops over tiles return to each at steady intervals. To evict the least recently used would, in
    a loop that does not fit, pick just the one that is needed next.
    """

    def __init__(self) -> None:
        self._now = 0
        self._histories: dict[Hashable, _History] = {}
        self._resident: list[tuple[Piece, _History]] = []
        self._places: dict[Piece, int] = {}
        self._random = random.Random(0)

    def use(self, piece: Piece) -> None:
        self._now += 1
        if (place := self._places.get(piece)) is not None:
            history = self._resident[place][1]
        else:
            history = self._histories.pop(_key(piece), _History(self._now))
            self._places[piece] = len(self._resident)
            self._resident.append((piece, history))
        gap, faded = self._now - history.last, history.gap / 2
        history.gap, history.last = gap if gap > faded else faded, self._now

    def remove(self, piece: Piece) -> None:
        place = self._places.pop(piece)
        self._histories[_key(piece)] = self._resident[place][1]
        last = self._resident.pop()
        if last[0] is not piece:
            self._resident[place], self._places[last[0]] = last, place
        if len(self._histories) > 2 * (most := _MEMORY * max(len(self._resident), 16)):
            self._histories = dict(itertools.islice(self._histories.items(), most, None))

    def victim(self, spared: Collection[Piece | None]) -> Piece | None:
        pool = self._resident
        sample = self._random.sample(pool, _SAMPLE) if len(pool) > _SAMPLE else pool
        free = [one for one in sample if one[0] not in spared]
        free = free or [one for one in pool if one[0] not in spared]
        return max(free, key=lambda one: self._distance(one[1]))[0] if free else None

    def _distance(self, history: _History) -> tuple[int, float]:
        """Return a rank, and how far off its next use is among those of that rank."""
        age, room = self._now - history.last, len(self._resident)
        if age > (1.2 * history.gap + room / 4 if history.gap else 6 * room):
            return 3, age  # Overdue, so probably done with.
        if age < min(_RECENT, room // 2):  # With little room, all would be recent.
            return 0, age
        return (1, abs(history.gap - age)) if history.gap else (2, -age)


def _key(piece: Piece) -> Hashable:
    return piece.backing.host.address, piece.box
