"""What a tiled Cholesky factorisation moves through a mirror, on the simulator."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from streamsched import Scheduler
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, expect
from streamsched.testing import CostModel, Simulator

#: Each kernel counts its calls in its tile, and the model takes it for a millisecond.
_SOURCE: Final = "__global__ void work(int* c, const int* a, const int* b) { c[0] += 1; }"
_WORDS: Final = 1024
_TILE_BYTES: Final = 4 * _WORDS
_SECONDS: Final = 1e-3
_BANDWIDTH: Final = _TILE_BYTES / _SECONDS
_COST: Final = CostModel(
    compute_streams=1,
    upload_bandwidth=_BANDWIDTH,
    download_bandwidth=_BANDWIDTH,
    kernel_duration=_SECONDS,
)

_Tile = tuple[int, int]


class _Run(NamedTuple):
    moves: int
    kernels: int
    seconds: float


def _tasks(side: int) -> Iterator[tuple[_Tile, _Tile, _Tile]]:
    """Yield the tile that each task of the textbook loop updates, and two that it reads."""
    for k in range(side):
        yield (k, k), (k, k), (k, k)
        for i in range(k + 1, side):
            yield (i, k), (k, k), (k, k)
            for j in range(k + 1, i + 1):
                yield (i, j), (i, k), (j, k)


def _belady(side: int, room: int) -> int:
    """Count the tiles that move, in and out, if the one needed last is always evicted."""
    tasks = list(_tasks(side))
    uses: defaultdict[_Tile, list[float]] = defaultdict(lambda: [math.inf])
    for turn, tiles in reversed(list(enumerate(tasks))):
        for tile in set(tiles):
            uses[tile].append(turn)
    dirty: dict[_Tile, bool] = {}
    moves = 0
    for tiles in tasks:
        for tile in set(tiles).difference(dirty):
            if len(dirty) == room:
                moves += dirty.pop(max(dirty, key=lambda one: (uses[one][-1], not dirty[one])))
            dirty[tile], moves = False, moves + 1
        dirty[tiles[0]] = True
        for tile in set(tiles):
            uses[tile].pop()
    return moves + sum(dirty.values())


async def _factor(bench: Bench, side: int, room: int) -> _Run:
    key = f"mirror {side} {room}"
    if key not in bench.memo:
        sim = Simulator(cost=_COST)
        async with Scheduler(sim, memory_limit=room * _TILE_BYTES, trace=True) as sched:
            work = await sched.compile(_SOURCE, "work")
            host = await sched.pinned((side, side, _WORDS), "int32")
            host[:] = 0
            mirror, expected = sched.mirror(host), np.zeros((side, side))
            with sim.hold():
                for tiles in _tasks(side):
                    sched.launch(work, *(mirror[tile] for tile in tiles), grid=1, block=1)
                    expected[tiles[0]] += 1
            await mirror.flush()
            expect((host[..., 0] == expected).all(), "a mirror")
        spans = sched.trace.spans
        moves = sum(span.name != "work" for span in spans)
        bench.memo[key] = _Run(moves, len(spans) - moves, max(span.end for span in spans))
    run: _Run = bench.memo[key]
    return run


def _side(bench: Bench) -> int:
    return bench.size(24, 12)


async def cholesky_traffic(bench: Bench) -> Figures:
    side = _side(bench)
    run = await _factor(bench, side, side * side // 4)
    return Figures("tiles", run.moves, _belady(side, side * side // 4))


async def cholesky_overlap(bench: Bench) -> Figures:
    side = _side(bench)
    run = await _factor(bench, side, side * side // 4)
    details = {"kernels alone": 1e3 * _SECONDS * run.kernels}
    return Figures(
        "ms", 1e3 * run.seconds, 1e3 * _SECONDS * (run.moves + run.kernels), None, details
    )


async def fitting_traffic(bench: Bench) -> Figures:
    side = _side(bench)
    return Figures("tiles", (await _factor(bench, side, side * side)).moves, side * (side + 1))
