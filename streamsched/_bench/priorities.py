"""How soon an urgent copy gets past a large one, and what that costs the latter."""

from __future__ import annotations

import time
from typing import Final

from .bench import Bench
from .measure import Figures, expect, medians

_SMALL: Final = 4 << 10


async def _uploads(bench: Bench) -> list[float]:
    """Return the milliseconds of the small upload, of the large one, and of that in one command."""
    if "uploads" in bench.memo:
        return list(bench.memo["uploads"])
    nbytes = bench.size(256 << 20, 24 << 20)
    async with bench.timed() as (sched, _):
        host, large, small = (
            await sched.pinned(nbytes, "u1"),
            sched.empty(nbytes, "u1"),
            sched.empty(_SMALL, "u1"),
        )
        host[:] = 7
        with bench.executing(), sched.priority("low"):
            sched.copy(large, host)
            expect((await sched.to_host(large[:: 1 << 20]) == 7).all(), "a paced upload")

        async def passing() -> float:
            with sched.priority("low"):
                bulk = sched.copy(large, host)
            start = time.perf_counter()
            with sched.priority("high"):
                await sched.copy(small, host[:_SMALL])
            seconds = time.perf_counter() - start
            await bulk
            return 1e3 * seconds

        async def in_pieces() -> float:
            with sched.priority("low"):
                return await whole()

        async def whole() -> float:
            start = time.perf_counter()
            await sched.copy(large, host)
            return 1e3 * (time.perf_counter() - start)

        bench.memo["uploads"] = await medians(bench.size(15, 1), passing, in_pieces, whole)
    return list(bench.memo["uploads"])


async def small_copy(bench: Bench) -> Figures:
    small, _, whole = await _uploads(bench)
    return Figures("ms", small, whole)


async def large_copy(bench: Bench) -> Figures:
    _, paced, whole = await _uploads(bench)
    return Figures("ms", paced, whole)
