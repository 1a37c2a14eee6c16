"""What parameters cost a replay, and what temporaries cost a graph."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .. import Graph, Parameter
from .bench import Bench
from .measure import Figures, expect, host_cost, medians

_N: Final = 256
_TASKS: Final = 100
_CHAIN: Final = 50


async def new_values(bench: Bench, takers: int = 1) -> Figures:
    """So many of the tasks take a scalar, and so many an array. Both change at every replay."""
    async with bench.instant() as (sched, module):

        def capture(scale: Any, source: Any) -> Graph:
            with sched.capture() as graph:
                for turn in range(_TASKS):
                    a = scale if turn >= _TASKS - takers else 1.0
                    x = source if turn < takers else inputs[0]
                    sched.launch(module["saxpy"], a, x, y, _N, grid=1, block=_N)
            return graph

        with bench.executing():
            inputs = [sched.to_device(np.full(_N, value, "float32")) for value in (1, 2)]
            y = sched.zeros(_N, "float32")
            scale, source = Parameter(1.0), Parameter(inputs[0])
            plain, varied = capture(1.0, inputs[0]), capture(scale, source)
            sched.replay(varied, {scale: 3.0, source: inputs[1]})
            sums = (
                (3 if n >= _TASKS - takers else 1) * (2 if n < takers else 1) for n in range(_TASKS)
            )
            expect((await sched.to_host(y) == sum(sums)).all(), "a replay with new values")
        count = bench.size(2000, 200)

        def with_values(count: int) -> None:
            for turn in range(count):
                sched.replay(varied, {scale: turn, source: inputs[turn & 1]})

        def without(count: int) -> None:
            for _ in range(count):
                sched.replay(plain)

        ours, peer = await medians(
            bench.size(41, 1),
            host_cost(sched, with_values, count // takers),
            host_cost(sched, without, count),
        )
    return Figures("us", ours, peer)


async def temporaries(bench: Bench) -> Figures:
    count = 1 << 16
    async with bench.instant() as (sched, module):
        with bench.executing():
            x = sched.to_device(np.ones(count, "float32"))
            given, before = x, sched.memory_statistics().peak
            with sched.capture() as graph:
                for _ in range(_CHAIN):
                    x, last = sched.zeros(count, "float32"), x
                    sched.launch(module["saxpy"], 2.0, last, x, count, grid=count // _N, block=_N)
            sched.replay(graph)
            expect((await sched.to_host(x) == 2.0**_CHAIN).all(), "a chain of temporaries")
        return Figures("KiB", (sched.memory_statistics().peak - before) / 1024, given.nbytes / 1024)
