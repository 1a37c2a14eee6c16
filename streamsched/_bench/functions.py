"""What running a function costs the host, against the loop's own executor."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .._arrays import tensors
from .._backends import resolve
from .._calls import read
from .._scheduler import Scheduler
from ..interop import with_torch
from . import standin
from .bench import Bench
from .frameworks import load
from .measure import Figures, cpu_microseconds_since, expect, medians


async def on_host(bench: Bench) -> Figures:
    async with bench.instant() as (sched, _):
        return await _compare(bench, sched.run_on_host, lambda count: count())


async def on_stream(bench: Bench) -> Figures:
    peer = bench.peer
    async with bench.instant() as (sched, _):
        with peer.bound():
            stream = peer.device.create_stream()

        def by_hand(count: Callable[[], int]) -> int:
            number = count()
            stream.record()
            return number

        try:
            return await _compare(bench, sched.run_on_stream, by_hand, peer.device.set_current)
        finally:
            stream.close()


async def model_request(bench: Bench, on_gpu: bool = False) -> Figures:
    if on_gpu:
        bench.framework("torch")
    device = bench.device if on_gpu else resolve("cpu")[0]
    torch, loop = load("torch", device), asyncio.get_running_loop()
    target, calls = tensors.device_for(torch, device, "bench"), bench.size(500, 10)
    inputs = {key: torch.arange(1024.0) + at for at, key in enumerate(("ids", "mask", "kinds"))}

    def model(batch: dict[str, Any]) -> dict[str, Any]:
        return {"logits": batch["mask"]}

    def by_hand() -> dict[str, Any]:
        # With no GPU, a plain `.to()` or `.cpu()` would move nothing.
        outputs = model({key: one.to(target, copy=True) for key, one in inputs.items()})
        return {key: one.to("cpu", copy=True).numpy() for key, one in outputs.items()}

    async def cost(request: Callable[[], Awaitable[Any]]) -> float:
        start = time.process_time()
        for _ in range(calls):
            await request()
        return cpu_microseconds_since(start) / calls

    if on_gpu:
        bench.switch(standin.INSTANT)
    async with Scheduler(device) as sched:
        forward = with_torch(model)

        def ours() -> Awaitable[Any]:
            return sched.to_host(sched.run_on_stream(forward, read(sched.to_device(inputs))))

        with ThreadPoolExecutor(1) as executor:
            theirs = partial(loop.run_in_executor, executor, by_hand)
            with bench.executing():
                for request in ours, theirs:
                    expect(((await request())["logits"] == inputs["mask"].numpy()).all(), "a model")
            costs = await medians(bench.size(11, 1), partial(cost, ours), partial(cost, theirs))
    return Figures("us", costs[0], costs[1])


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
