"""What a task costs the host, completion included."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Final

import numpy as np

from .._api.kernel import Kernel
from .._api.scheduler import Scheduler
from .bench import Bench
from .measure import Contender, Figures, Skip, expect, medians, microseconds_since
from .peer import Peer

_ELEMENTS: Final = 256
_GRAPH_TASKS: Final = 100
_LAUNCHES: Final = 2000


async def launch(bench: Bench, framework: str | None = None) -> Figures:
    other = None if framework is None else bench.framework(framework)
    async with bench.instant() as (sched, module):
        submit = await _checked_chain(bench, sched, module["saxpy"])

        async def ours() -> float:
            start = time.perf_counter()
            submit(_LAUNCHES)
            await sched.join()
            return microseconds_since(start) / _LAUNCHES

        if other is None:
            return await _against_peer(bench, ours)

        async def theirs() -> float:
            return other.launches(_LAUNCHES, _ELEMENTS)

        our_cost, peer_cost = await medians(bench.size(41, 3), ours, theirs)
        return Figures("us", our_cost, peer_cost)


async def replay(bench: Bench) -> Figures:
    async with bench.instant() as (sched, module):
        submit = await _checked_chain(bench, sched, module["saxpy"])
        with sched.capture() as graph:
            submit(_GRAPH_TASKS)

        async def ours() -> float:
            start = time.perf_counter()
            for _ in range(_LAUNCHES // _GRAPH_TASKS):
                sched.replay(graph)
            await sched.join()
            return microseconds_since(start) / _LAUNCHES

        return await _against_peer(bench, ours)


async def _checked_chain(bench: Bench, sched: Scheduler, saxpy: Kernel) -> Callable[[int], None]:
    """Return a function that submits so many launches, each of which follows the last."""
    n = _ELEMENTS

    def submit(count: int) -> None:
        for _ in range(count):
            sched.launch(saxpy, 2.0, x, y, n, grid=1, block=n)

    with bench.executing():
        x, y = sched.to_device(np.ones(n, "float32")), sched.zeros(n, "float32")
        submit(3)
        expect((await sched.to_host(y) == 6).all(), "a chain of launches")
    return submit


async def _against_peer(bench: Bench, ours: Contender) -> Figures:
    rounds = bench.size(41, 3)
    try:
        peer = bench.peer
    except Skip as reason:
        return Figures("us", (await medians(rounds, ours))[0], skipped=str(reason))
    our_cost, peer_cost = await medians(rounds, ours, partial(_by_hand, peer))
    return Figures("us", our_cost, peer_cost)


async def _by_hand(peer: Peer) -> float:
    launch, config, saxpy = peer.core.launch, peer.core.LaunchConfig, peer.kernels["saxpy"]
    n, float32, int32 = _ELEMENTS, np.float32, np.int32
    with peer.bound():
        stream = peer.device.create_stream()
        x, y = (peer.device.allocate(4 * n, stream=stream) for _ in range(2))
        stream.sync()
        start = time.perf_counter()
        for _ in range(_LAUNCHES):
            launch(stream, config(grid=1, block=n), saxpy, float32(2.0), x, y, int32(n))
            event = stream.record()
        event.sync()
        cost = microseconds_since(start) / _LAUNCHES
        for resource in (x, y, event, stream):
            resource.close()
    return cost
