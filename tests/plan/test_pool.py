"""The pool against a list of what is free."""

import random

from streamsched._run.node import RETIRED, host_node
from streamsched._run.pool import ALIGNMENT, Pool


def holes(segments, taken):
    """Return the lengths of the longest free runs, by their first unit."""
    found = {}
    for start, length in segments.items():
        first = None
        for unit in range(start, start + length):
            first = None if unit in taken else unit if first is None else first
            if first is not None:
                found[first] = found.get(first, 0) + 1
    return found


def test_blocks_are_the_best_fit_never_overlap_carry_their_fences_and_merge_again():
    rng = random.Random(0)
    for _ in range(60):
        pool, segments, blocks, taken, users, nodes = Pool(), {}, [], set(), {}, []
        # They touch, and must still not merge.
        for _ in range(3):
            start = 1 + sum(segments.values())
            segments[start] = rng.randint(1, 24)
            pool.grow(start * ALIGNMENT, segments[start] * ALIGNMENT)

        def units(block):
            return range(block.address // ALIGNMENT, (block.address + block.size) // ALIGNMENT)

        for _ in range(80):
            if blocks and rng.random() < 0.45:
                block = blocks.pop(rng.randrange(len(blocks)))
                fences = [host_node("user")] if rng.random() < 0.3 else []
                nodes += fences
                taken -= set(units(block))
                users.update(dict.fromkeys(units(block), fences))
                pool.give(block, fences)
                continue
            for fence in rng.choice([[], *users.values()]):
                fence.state = RETIRED
            size, free = rng.randint(1, 10), holes(segments, taken)
            best = min((length for length in free.values() if length >= size), default=None)
            block = pool.take(size * ALIGNMENT)
            assert (block is None) == (best is None)
            if block is not None:
                assert (free[units(block)[0]], len(units(block))) == (best, size)
                for unit in units(block):
                    assert all(f.state == RETIRED or f in block.fences for f in users.pop(unit, []))
                blocks.append(block)
                taken |= set(units(block))

        for block in blocks:
            pool.give(block, [])
        shed = pool.shed()
        for unit, fences in users.items():
            for fence in fences:
                if fence.state != RETIRED:
                    assert pool.holds(unit * ALIGNMENT, unit * ALIGNMENT + 1)
        for node in nodes:
            node.state = RETIRED
        assert sorted(shed + pool.shed()) == [start * ALIGNMENT for start in segments]
        assert pool.reserved == 0


def test_a_range_is_held_only_within_one_segment():
    pool = Pool()
    pool.grow(1024, 512)
    pool.grow(1536, 256)
    assert pool.holds(1024, 1536)
    assert pool.holds(1600, 1792)
    assert not any(pool.holds(*span) for span in [(1023, 1030), (1500, 1600), (1700, 1793)])
