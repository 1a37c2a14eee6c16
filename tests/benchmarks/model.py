"""A request through a PyTorch model that does nothing, against the loop's own executor."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from streamsched import Scheduler, read
from streamsched._bench import standin
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, cpu_microseconds_since, expect, medians
from streamsched.interop import with_torch

from .frameworks import framework, load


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
