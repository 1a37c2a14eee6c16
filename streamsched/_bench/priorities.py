"""How soon urgent work gets past bulk work, and what that costs the bulk."""

from __future__ import annotations

import time
from typing import Final

from .._scheduler import Scheduler
from ..testing import Simulator
from .bench import Bench
from .measure import Figures, expect, medians
from .stream_choice import COST, SOURCE

_LONG: Final = 50e-3
_SHORT: Final = 200e-6
_SMALL: Final = 4 << 10


async def request(bench: Bench) -> Figures:
    sim = Simulator(cost=COST)
    async with Scheduler(sim) as sched:
        work = await sched.compile(SOURCE, "work")
        with sim.hold():
            for _ in range(100):
                sched.launch(work, _LONG, grid=1, block=1)
            with sched.priority("high"):
                urgent = sched.launch(work, _SHORT, grid=1, block=1)
            # The clock would run on while the loop wakes, so the trace tells when it ended.
            sched.trace.start()
            with sched.priority("high"):
                sched.launch(work, 0.0, grid=1, block=1, after=urgent, name="end")
        await sched.join()
    (end,) = [span.end + COST.wake_latency for span in sched.trace.spans if span.name == "end"]
    expect(end >= _SHORT, "the request")
    return Figures("ms", 1e3 * end, 1e3 * _LONG)


async def _uploads(bench: Bench) -> list[float]:
    """Return the milliseconds of the small upload, of the large one, and of that in one command."""
    if "uploads" in bench.memo:
        return list(bench.memo["uploads"])
    nbytes = bench.size(256 << 20, 64 << 20)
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
