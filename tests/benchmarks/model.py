"""Serving a PyTorch model, against the loop's own executor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from streamsched import Scheduler, read
from streamsched._bench import standin
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, Skip, cpu_microseconds_since, expect, medians
from streamsched.interop import with_torch

from .frameworks import framework, load

#: The length of each of three equal stages.
SECONDS = 4e-3


async def model_request(bench: Bench, on_gpu: bool = False) -> Figures:
    if on_gpu:
        framework(bench, "torch")
    device = bench.device if on_gpu else Scheduler("cpu").current_device
    torch, loop = load("torch", device), asyncio.get_running_loop()
    target = torch.device("cuda", device.index) if on_gpu else torch.device("cpu")
    calls = bench.size(500, 10)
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


@contextmanager
def slow_bus(bench: Bench, nbytes: int, seconds: float = SECONDS) -> Iterator[None]:
    """Make a copy of so many bytes take that long, so that the host's own copies hardly count."""
    framework(bench, "torch")
    if bench.standin is None:
        raise Skip("it sets a stand-in's bandwidth, and this is none")
    bench.switch(standin.TIMED)
    bench.standin.set("bandwidth", nbytes / seconds)
    try:
        yield
    finally:
        bench.standin.set("bandwidth", 12e9)


async def crowd_rate(
    clients: int, rounds: int, send: Callable[..., Awaitable[Any]], *args: Any
) -> float:
    """Return requests a second, from clients that each wait for one answer before the next."""

    async def client() -> None:
        for _ in range(rounds):
            await send(*args)

    start = time.perf_counter()
    await asyncio.gather(*[client() for _ in range(clients)])
    return clients * rounds / (time.perf_counter() - start)


async def overlapped_requests(bench: Bench) -> Figures:
    with slow_bus(bench, 4 << 17):
        return await _eight_clients(bench)


async def _eight_clients(bench: Bench) -> Figures:
    torch, loop = load("torch", bench.device), asyncio.get_running_loop()
    target, rounds = torch.device("cuda", bench.device.index), bench.size(12, 1)
    request = {"x": torch.ones(1 << 17)}
    with bench.executing():
        output = request["x"].to(target)

    def model(batch: dict[str, Any]) -> dict[str, Any]:
        torch.cuda._sleep(round(SECONDS * 1e9))
        return {"y": output}

    def by_hand() -> dict[str, Any]:
        outputs = model({key: one.to(target) for key, one in request.items()})
        return {key: one.cpu().numpy() for key, one in outputs.items()}

    rate = partial(crowd_rate, 8, rounds)
    async with Scheduler(bench.device) as sched:
        forward = with_torch(model)

        def ours() -> Awaitable[Any]:
            return sched.to_host(sched.run_on_stream(forward, read(sched.to_device(request))))

        with ThreadPoolExecutor(1) as executor:
            theirs = partial(loop.run_in_executor, executor, by_hand)
            with bench.executing():
                for send in ours, theirs:
                    expect(((await send())["y"] == 1).all(), "a model")
            rates = await medians(bench.size(3, 1), partial(rate, ours), partial(rate, theirs))
    return Figures("requests/s", rates[0], rates[1])


async def loading_stall(bench: Bench) -> Figures:
    """The loop's longest turn, while weights go up in 256 tensors."""
    framework(bench, "torch")
    torch = load("torch", bench.device)
    weights = {
        f"layer{at}": torch.full((bench.size(1 << 20, 1 << 10),), at, dtype=torch.int32)
        for at in range(256)
    }
    bench.switch(standin.TIMED)

    async def longest_turn() -> float:
        async with Scheduler(bench.device) as sched:
            last = time.perf_counter()
            moved, longest = sched.to_device(weights, borrow=True), 0.0
            while not longest or sched.statistics().pending:
                await asyncio.sleep(0.0005)
                before, last = last, time.perf_counter()
                longest = max(longest, last - before)
            expect(np.all(await sched.to_host(moved["layer255"][-4:]) == 255), "the weights")
        return 1000 * longest

    with bench.executing():
        (stall,) = await medians(bench.size(5, 1), longest_turn)
    return Figures("ms", stall)
