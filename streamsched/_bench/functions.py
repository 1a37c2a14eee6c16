"""What running a function costs the host, against the loop's own executor."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .bench import Bench
from .measure import Figures, cpu_microseconds_since, expect, medians


async def on_host(bench: Bench) -> Figures:
    async with bench.instant() as (sched, _):
        return await _compare(bench, sched.run_on_host, lambda count: count())


async def on_stream(bench: Bench) -> Figures:
    peer = bench.peer
    async with bench.instant() as (sched, _):
        with peer.bound():
            stream, event = peer.device.create_stream(), peer.device.create_event()

        def by_hand(count: Callable[[], int]) -> int:
            number = count()
            stream.record(event)
            return number

        try:
            return await _compare(bench, sched.run_on_stream, by_hand, peer.device.set_current)
        finally:
            stream.close()


async def _compare(
    bench: Bench,
    ours: Callable[[Callable[..., int]], Awaitable[int]],
    theirs: Callable[[Callable[[], int]], int],
    prepare: Callable[[], object] | None = None,
) -> Figures:
    calls, loop = bench.size(500, 10), asyncio.get_running_loop()

    async def cost(run: Callable[[Callable[..., int]], Awaitable[int]]) -> float:
        numbers, start = itertools.count(1), time.process_time()

        def count(*_: object) -> int:
            return next(numbers)

        for _ in range(calls):
            last = await run(count)
        expect(last == calls, "a function")
        return cpu_microseconds_since(start) / calls

    with ThreadPoolExecutor(1, initializer=prepare) as executor:

        def by_hand(count: Callable[[], int]) -> Awaitable[int]:
            return loop.run_in_executor(executor, theirs, count)

        our_cost, peer_cost = await medians(
            bench.size(21, 1), partial(cost, ours), partial(cost, by_hand)
        )
    return Figures("us", our_cost, peer_cost)
