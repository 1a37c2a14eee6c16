"""The index against looking at every region, and spoils against a mark on every byte."""

import random

import pytest

from streamsched._plan.index import Index
from streamsched._plan.region import Region
from streamsched._plan.spoils import Spoils

from .grids import any_view, bytes_of, parent, region


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_the_index_finds_what_brute_force_does(ndim):
    rng = random.Random(ndim)
    for _ in range(8):
        array = parent(rng, ndim, (2000, 60, 16)[ndim - 1])
        index, held = Index(), {}

        def small(array=array):
            """Many small regions fill the cells, so that a search cannot just take them all."""
            view = any_view(rng, array)
            return region(view[tuple(slice(rng.choice((2, 3, 4, 4, 99))) for _ in view.shape)])

        for item in range(300):
            held[item] = small()
            index.add(item, held[item])
            if rng.random() < 0.2:
                gone = rng.choice(list(held))
                index.discard(gone, held.pop(gone))
            wanted = small()
            expected = [one for one, other in held.items() if other.overlaps(wanted)]
            assert sorted(index.overlapping(wanted)) == expected
        for item, own in held.items():
            assert not index.is_empty()
            index.discard(item, own)
        assert index.is_empty()


def test_a_search_among_many_tiles_looks_at_few():
    looks = []

    class Counted(int):
        def __le__(self, other):
            looks.append(self)
            return int(self) <= other

    def tile(row, column):
        own = Region((row * 64 * 16 + column) * 32, 32, ((64 * 32, 16),))
        own.stop = Counted(own.stop)
        return own

    index = Index()
    for row in range(64):
        for column in range(64):
            index.add((row, column), tile(row, column))
    assert index.overlapping(tile(20, 30)) == [(20, 30)]
    assert 0 < len(looks) < 40


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_spoils_are_exact_to_the_byte(ndim):
    rng = random.Random(ndim)
    for _ in range(60):
        array = parent(rng, ndim, (40, 9, 5)[ndim - 1])
        spoils, marks = Spoils(), {}
        for cause in range(20):
            view = any_view(rng, array)
            if rng.random() < 0.4:
                spoils.add(region(view), cause)
                marks.update(dict.fromkeys(bytes_of(view), cause))
            else:
                spoils.clear(region(view))
                for byte in bytes_of(view):
                    marks.pop(byte, None)
            read = any_view(rng, array)
            expected = {marks[byte] for byte in bytes_of(read) if byte in marks}
            assert {spoil.cause for spoil in spoils.within(region(read))} == expected
            exempt = [any_view(rng, array) for _ in range(2)]
            rest = set(bytes_of(read)).difference(*map(bytes_of, exempt))
            met = spoils.within(region(read), list(map(region, exempt)))
            assert {spoil.cause for spoil in met} == {marks[byte] for byte in rest if byte in marks}
            assert spoils.is_empty() == (not marks)
