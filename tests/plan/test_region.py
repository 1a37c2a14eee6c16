"""Regions against NumPy and against sets of bytes."""

import random

import numpy as np
import pytest

from .grids import any_view, bytes_of, parent, rectangle, region, strided

DIMENSIONS = [1, 2, 3, 4]


def pairs(ndim, view, count=1500):
    rng = random.Random(ndim)
    for _ in range(count):
        array = parent(rng, ndim)
        yield view(rng, array), view(rng, array)


@pytest.mark.parametrize("ndim", DIMENSIONS)
def test_unit_step_rectangles_overlap_exactly_when_they_share_memory(ndim):
    answers = set()
    for a, b in pairs(ndim, rectangle):
        answers.add(shared := np.shares_memory(a, b))
        assert region(a).overlaps(region(b)) == region(b).overlaps(region(a)) == shared
    assert answers == {True, False}


@pytest.mark.parametrize("ndim", DIMENSIONS)
def test_no_conflict_is_missed_whatever_the_strides(ndim):
    for a, b in pairs(ndim, any_view):
        if np.shares_memory(a, b):
            assert region(a).overlaps(region(b))


def test_tiles_of_a_large_array_are_told_apart():
    rng = random.Random(0)
    for shape in [(5000, 300), (300, 5000), (3000, 8, 8), (60, 60, 60), (20, 20, 20, 20)]:
        array = np.empty(shape, "u2")
        for _ in range(200):
            a, b = rectangle(rng, array), rectangle(rng, array)
            assert region(a).overlaps(region(b)) == np.shares_memory(a, b)


def test_a_search_that_is_cut_short_reports_a_conflict():
    memory = np.empty(5003 * 5001, "u1")
    a, b = memory[5002::5003], memory[::5001]
    assert np.shares_memory(a, b)
    assert region(a).overlaps(region(b))


@pytest.mark.parametrize("ndim", DIMENSIONS)
def test_a_region_covers_only_what_lies_within_it(ndim):
    covered = 0
    for a, b in pairs(ndim, any_view, 1000):
        if region(a).covers(region(b)):
            covered += 1
            assert bytes_of(b) <= bytes_of(a)
    assert covered > 20


@pytest.mark.parametrize("ndim", [1, 2])
def test_a_rectangle_covers_its_own_tiles(ndim):
    rng = random.Random(0)
    for _ in range(1000):
        outer = rectangle(rng, parent(rng, ndim))
        assert region(outer).covers(region(rectangle(rng, outer)))


@pytest.mark.parametrize("ndim", DIMENSIONS)
def test_a_region_has_its_views_bounds_and_one_key_for_all_flips_and_turns(ndim):
    for view, _ in pairs(ndim, strided, 300):
        touched, own = bytes_of(view), region(view)
        assert (own.start, own.stop) == (min(touched), max(touched) + 1)
        assert region(view[::-1].T).key == own.key
