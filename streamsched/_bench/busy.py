"""Whether the device is kept fed while Python holds the GIL."""

from __future__ import annotations

import time
from typing import Final

import numpy as np

from .bench import Bench
from .measure import Figures, expect, medians

_STREAMS: Final = 4
_SLICE: Final = 100e-6


async def unrelated(bench: Bench) -> Figures:
    count = bench.size(200, 20)
    return await _against_the_ideal(bench, count, 400e-6, arrays=count)


async def chain(bench: Bench) -> Figures:
    return await _against_the_ideal(bench, bench.size(3000, 100), 15e-6, arrays=1)


async def _against_the_ideal(bench: Bench, count: int, seconds: float, arrays: int) -> Figures:
    """Time so many kernels, dealt out over so many arrays, while the loop never lets go."""
    async with bench.timed(streams=_STREAMS) as (sched, module):
        stage, ticks = module["stage"], bench.ticks(seconds)
        with bench.executing():
            marks = [sched.zeros(2, "int32") for _ in range(arrays)]
            await sched.join()

        async def makespan() -> float:
            records, start = sched.statistics().event_records + count, time.perf_counter()
            for turn in range(count):
                sched.launch(stage, ticks, marks[turn % arrays], 2, grid=1, block=1)
            # Reading the counts moves nothing, so the engine's own threads must issue the rest.
            while sched.statistics().event_records < records:
                end = time.perf_counter() + _SLICE
                while time.perf_counter() < end:
                    pass
            await sched.join()
            return 1e3 * (time.perf_counter() - start)

        with bench.executing():
            await makespan()
            done = [await sched.to_host(array) for array in marks]
        expect(np.all(np.array(done) == count // arrays), "a backlog of kernels")
        (ours,) = await medians(bench.size(9, 1), makespan)
    return Figures("ms", ours, 1e3 * seconds * count / min(arrays, _STREAMS))
