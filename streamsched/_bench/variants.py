"""What a small difference costs a call, against the plainest form of that call."""

from __future__ import annotations

import contextlib
import importlib
import threading
import time
from functools import partial
from typing import Any, Final

import numpy as np

from .. import Array, Mirror, Module, Scheduler
from .bench import Bench
from .host_cost import N, checked
from .measure import Contender, Figures, cpu_microseconds_since, expect, host_cost, medians

#: A driver fills words of at most four bytes, so the halves of the wider values differ.
_VALUES: Final = {"float16": 1.5, "complex64": 1 + 2j, "float64": 0.1, "int64": (3 << 32) + 5}
_TILES: Final = 8


def _burst(bench: Bench) -> int:
    return bench.size(1000, 16)


async def _compare(bench: Bench, variant: Contender, plain: Contender) -> Figures:
    ours, peer = await medians(bench.size(41, 1), variant, plain)
    return Figures("us", ours, peer)


async def uses(bench: Bench) -> Figures:
    async with bench.instant() as (sched, module):
        made, plain = await checked(bench, sched, module, "launch")
        saxpy, x, y, z = made.saxpy, made.x, made.y, sched.empty(N, "float32")

        def submit(count: int) -> None:
            for _ in range(count):
                sched.launch(saxpy, 2.0, x, y, N, grid=1, block=N, uses=z)

        with bench.executing():
            sched.fill(y, 0)
            release = threading.Event()
            sched.run_on_host(lambda _: release.wait(), z, name="holder")
            try:
                task = sched.launch(saxpy, 2.0, x, y, N, grid=1, block=N, uses=z)
                is_behind = "holder" in task.explain()
            finally:
                release.set()
            expect((await sched.to_host(y) == 2).all() and is_behind, "a launch with uses=")
        costs = [host_cost(sched, burst, _burst(bench)) for burst in (submit, plain)]
        return await _compare(bench, *costs)


async def fills(bench: Bench) -> Figures:
    """The figure is the worst dtype's. Every array has the same number of bytes."""
    values: dict[Any, Any] = {"float32": 2.0, **_VALUES}
    with contextlib.suppress(ImportError):
        values[importlib.import_module("ml_dtypes").bfloat16] = 1.5
    async with bench.instant() as (sched, _):

        def submit(y: Array, value: Any, count: int) -> None:
            for _ in range(count):
                sched.fill(y, value)

        costs = {}
        for dtype, value in values.items():
            with bench.executing():
                y = sched.to_device(np.zeros(4 * N, "uint8").view(dtype))
                submit(y, value, 1)
                expect((await sched.to_host(y) == value).all(), f"a fill of {y.dtype}")
            costs[str(y.dtype)] = host_cost(sched, partial(submit, y, value), _burst(bench))
        found = dict(zip(costs, await medians(bench.size(21, 1), *costs.values()), strict=True))
    plain = found.pop("float32")
    return Figures("us", max(found.values()), plain, details=found)


async def copy_beside_a_mirror(bench: Bench) -> Figures:
    """The plain copies have a scheduler to themselves, which has never had a mirror."""
    async with bench.instant() as (sched, module), bench.instant() as (other, its_module):
        host = np.zeros(N, "float32")
        mirror = sched.mirror(host)
        with bench.executing():
            sched.fill(mirror, 7)
            await mirror.flush()
        expect((host == 7).all(), "a mirror")
        costs = [
            host_cost(one, (await checked(bench, one, kernels, "copy"))[1], _burst(bench))
            for one, kernels in ((sched, module), (other, its_module))
        ]
        return await _compare(bench, *costs)


def _tripled(sched: Scheduler, module: Module, x: Array) -> Array:
    """Otherwise what an upload left in a staging buffer could pass for a download."""
    sched.launch(module["scale"], 3.0, x, x, N, grid=1, block=N)
    return x


async def upload_a_dict(bench: Bench) -> Figures:
    host = np.arange(N, dtype="float32")
    async with bench.instant() as (sched, module):

        def submit(given: Any, count: int) -> None:
            for _ in range(count):
                sched.to_device(given)

        with bench.executing():
            x = _tripled(sched, module, sched.to_device({"x": host})["x"])
            expect(np.array_equal(await sched.to_host(x), 3 * host), "an upload")
        costs = [
            host_cost(sched, partial(submit, one), _burst(bench)) for one in ({"x": host}, host)
        ]
        return await _compare(bench, *costs)


async def download_a_dict(bench: Bench) -> Figures:
    host, count = np.arange(1, N + 1, dtype="float32"), _burst(bench)
    async with bench.instant() as (sched, module):

        async def cost(given: Any) -> float:
            start = time.process_time()
            for _ in range(count):
                await sched.to_host(given)
            return cpu_microseconds_since(start) / count

        with bench.executing():
            x = _tripled(sched, module, sched.to_device(host))
            expect(np.array_equal((await sched.to_host({"x": x}))["x"], 3 * host), "a download")
        return await _compare(bench, partial(cost, {"x": x}), partial(cost, x))


async def mirror_slices(bench: Bench) -> Figures:
    """The check leaves every slice on the device, so nothing moves while they are timed."""
    async with bench.instant() as (sched, module):
        saxpy = module["saxpy"]

        def submit(x: Array | Mirror, y: Array | Mirror, count: int) -> None:
            for turn in range(count):
                tile = turn % _TILES
                sched.launch(saxpy, 2.0, x[tile], y[tile], N, grid=1, block=N)

        costs = []
        for place in (sched.mirror, sched.to_device):
            with bench.executing():
                x, y = (place(np.full((_TILES, N), value, "float32")) for value in (1, 0))
                submit(x, y, _TILES)
                tiles = await sched.to_host([y[tile] for tile in range(_TILES)])
            expect(np.all(np.array(tiles) == 2), "a launch on slices")
            costs.append(host_cost(sched, partial(submit, x, y), _burst(bench)))
        return await _compare(bench, *costs)
