"""`sched.batched`, against the `batched` package with its defaults."""

from __future__ import annotations

import asyncio
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsched import Scheduler, read
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Figures, cpu_microseconds_since, expect, medians
from streamsched.interop import torch_device, with_torch

from .frameworks import load
from .model import SECONDS, crowd_rate, slow_bus

_Predict = Callable[[Any], Awaitable[Any]]
_WIDTH, _SIZE = 1024, 32


class _Service(NamedTuple):
    sched: Scheduler
    ours: _Predict
    theirs: _Predict
    unbatched: _Predict
    request: Any


@asynccontextmanager
async def _serving(bench: Bench, kind: str, depth: int = 2) -> AsyncIterator[_Service]:
    """The model is an `mlp` or does `nothing`, on the CPU device; or it is `timed`, on the GPU."""
    device = bench.device if kind == "timed" else Scheduler("cpu").current_device
    torch, package = load("torch", device), load("batched", device)
    place, request = torch_device(device), np.ones(_WIDTH, "float32")
    widths = (_WIDTH, 1728, _WIDTH) if kind == "mlp" else ()
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]

    @torch.inference_mode()
    def model(x: Any) -> Any:
        if kind == "timed":
            torch.cuda._sleep(round(SECONDS * 1e9))
        for layer in layers:
            x = layer(x).relu()
        return x

    def by_hand(rows: list[Any]) -> list[Any]:
        return list(model(torch.from_numpy(np.stack(rows)).to(place)).cpu().numpy())

    async with Scheduler(device) as sched:
        forward = with_torch(model)

        def step(x: Any) -> Any:
            return sched.run_on_stream(forward, read(x))

        def unbatched(row: Any) -> Awaitable[Any]:
            return sched.to_host(step(sched.to_device(row[None])))

        ours, theirs = (
            sched.batched(step, max_size=_SIZE, depth=depth),
            package.aio.dynamically(by_hand),
        )
        with bench.executing():
            answers = [await predict(request) for predict in (ours, theirs, unbatched)]
            expect(all(np.allclose(one, answers[1], atol=1e-5) for one in answers), "a batch")
        before = asyncio.all_tasks() - {theirs._task}
        yield _Service(sched, ours, theirs, unbatched, request)
        for task in asyncio.all_tasks() - before:
            task.cancel()


async def _rates(bench: Bench, service: _Service, clients: int, rounds: int) -> Figures:
    rate = partial(crowd_rate, clients, rounds)
    contenders = [partial(rate, one, service.request) for one in (service.ours, service.theirs)]
    return Figures("requests/s", *await medians(bench.size(7, 1), *contenders))


async def throughput(bench: Bench) -> Figures:
    async with _serving(bench, "mlp") as service:
        return await _rates(bench, service, 64, bench.size(20, 1))


async def overlapped(bench: Bench) -> Figures:
    with slow_bus(bench, 4 * _WIDTH * _SIZE):
        async with _serving(bench, "timed", depth=3) as service:
            return await _rates(bench, service, 128, bench.size(12, 1))


async def lone(bench: Bench, peer: str) -> Figures:
    async with _serving(bench, "mlp") as service:

        async def latency(predict: _Predict) -> float:
            times = []
            for _ in range(bench.size(30, 2)):
                start = time.perf_counter()
                await predict(service.request)
                times.append(time.perf_counter() - start)
            return 1000 * statistics.median(times)

        contenders = partial(latency, service.ours), partial(latency, getattr(service, peer))
        ours, other = await medians(bench.size(9, 1), *contenders)
    return Figures("ms", ours, other) if peer == "theirs" else Figures("ms", ours - other)


async def host_cost(bench: Bench) -> Figures:
    async with _serving(bench, "nothing") as service:

        async def cost(predict: _Predict) -> float:
            rounds, start = bench.size(30, 1), time.process_time()
            await crowd_rate(128, rounds, predict, service.request)
            return cpu_microseconds_since(start) / (128 * rounds)

        contenders = partial(cost, service.ours), partial(cost, service.theirs)
        return Figures("us", *await medians(bench.size(9, 1), *contenders))


async def urgent(bench: Bench) -> Figures:
    """In batch times, which are those of the low requests while the high ones are sent."""
    async with _serving(bench, "mlp") as (sched, predict, *_, request):
        with sched.priority("low"):
            backlog = [predict(request) for _ in range(bench.size(10_000, 200))]
        begun, times = time.perf_counter(), []
        while not backlog[-1].done():
            start = time.perf_counter()
            with sched.priority("high"):
                await predict(request)
            times.append(time.perf_counter() - start)
        batch = (time.perf_counter() - begun) * _SIZE / (len(backlog) + len(times))
    return Figures("batches", float(np.percentile(times, 99)) / batch)
