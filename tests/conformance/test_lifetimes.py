"""What is kept for as long as it is needed, and no longer."""

import gc
import random
import weakref

import numpy as np
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

MIB = 1 << 20


async def test_a_graph_keeps_the_arrays_of_lists_that_were_cleared(lab, sched):
    destinations, sources = [await lab.ints(1)], [await lab.ints(2)]
    with sched.capture() as graph:
        sched.copy(destinations, sources)
    destinations.clear()
    sources.clear()
    newcomers = [await lab.ints(value) for value in (7, 8)]
    await sched.replay(graph)
    assert [await lab.values(array) for array in newcomers] == [[7] * 4, [8] * 4]


async def test_an_open_group_keeps_no_result(lab, sched):
    x, results = await lab.ints(), []
    with sched.group() as group:
        for _ in range(100):
            results.append(weakref.ref(await sched.to_host(x)))
        await until(lambda: all(result() is None for result in results))
    await group
    assert repr(group) == "<Group of 100 tasks>"


@pytest.mark.parametrize("trigger", ["collection", "statistics", "allocation"])
async def test_a_failure_that_poisons_a_host_array_keeps_no_array_of_its_caller(rig, trigger):
    def boom(_):
        raise ValueError("boom")

    async def request():
        x, host = sched.empty(MIB, "uint8"), np.zeros(4)
        with pytest.raises(ValueError, match="boom"):
            await sched.run_on_host(boom, host)
        return weakref.ref(x)

    async with ss.Scheduler(rig.devices[0], memory_limit=4 * MIB) as sched:
        arrays = [await request() for _ in range(20 if trigger == "allocation" else 3)]
        if trigger == "collection":
            await until(lambda: gc.collect() >= 0 and not any(array() for array in arrays))
        await until(lambda: sched.memory_statistics().allocated == 0)


async def test_a_few_bytes_that_live_on_do_not_pin_a_large_segment(rig):
    async with ss.Scheduler(rig.devices[0], memory_limit=100 * MIB) as sched:
        sched.empty(60 * MIB, "uint8")
        small = sched.empty(4, "uint8")
        assert sched.empty(61 * MIB, "uint8").nbytes + small.nbytes == 61 * MIB + 4


@pytest.mark.on("cpu", "cuda")
async def test_batches_of_any_size_fit_beside_small_results_that_live_on(rig):
    rng, results = random.Random(0), []
    async with ss.Scheduler(rig.devices[0], memory_limit=100 * MIB) as sched:
        for _ in range(300):
            batch = sched.empty(rng.randint(MIB, 64 * MIB), "uint8")
            results.append(sched.empty(rng.randint(4, 4096), "uint8"))
            del batch
        assert sched.memory_statistics().allocated < 2 * MIB


@pytest.mark.on("cpu", "cuda")
async def test_arrays_that_keep_growing_do_not_pile_up_in_the_cache(sched):
    most = 0
    for size in np.linspace(4 * MIB, 22 * MIB, 300):
        sched.empty(int(size), "uint8")
        figures = sched.memory_statistics()
        most = max(most, figures.reserved / figures.peak)
    assert most <= 4
