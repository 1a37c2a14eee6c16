"""What must not grow with the number of tasks: memory, threads, and the work for each."""

import gc
import logging

import pytest

from streamsched._calls import native as calls
from streamsched._runtime import futures_of
from tests.rig import until

from .soak import FATES, Service, chain, own_threads

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@pytest.mark.on("cpu", "sim", "cuda", "gpu")
async def test_a_service_that_cancels_and_fails_keeps_no_object_and_no_thread(rig, monkeypatch):
    # pytest would keep each record, with its traceback.
    monkeypatch.setattr(logging.getLogger("streamsched"), "disabled", True)
    threads, objects = own_threads(), []
    async with rig.open() as lab:
        service = Service(lab)
        for total in (1200, 3000):  # By the first, the bounded stores of failures are full.
            await service.serve_until(total)
            gc.collect()
            await until(lambda: lab.sched.memory_statistics().allocated == 256)
            objects.append(len(gc.get_objects()))
    # An answer that is ready in the same turn of the loop can beat a cancellation.
    assert 500 < service.cancelled <= 1000
    assert 200 <= service.failed <= 300
    assert service.answered + service.cancelled + service.failed == 3000
    # Pools of events and of workers may still reach a new peak.
    assert objects[1] - objects[0] < 500
    await until(lambda: own_threads() <= threads)


@pytest.mark.on("cpu")
@pytest.mark.parametrize("fate", FATES)
async def test_a_chain_of_100_000_held_tasks_ends_with_no_recursion(rig, fate):
    async with rig.open(max_pending=200_000) as lab:
        await chain(lab, 100_000, fate)
        counts = lab.sched.statistics()
    ended = {"fails": counts.failed, "is withdrawn": counts.cancelled, "finishes": counts.completed}
    assert ended[fate] >= 100_000


@pytest.mark.on("cpu")
async def test_the_followers_of_a_group_cost_one_edge_each(lab, sched, monkeypatch):
    x, gate, edges = await lab.ints(0, 200), lab.gate(), []
    gate.hold(x)
    with sched.group() as group:
        for index in range(200):
            sched.fill(x[index:][:1], index)
    monkeypatch.setattr(
        calls, "futures_of", lambda *a: edges.extend(futures_of(*a)) or futures_of(*a)
    )
    followers = [sched.run_on_host(int, after=group) for _ in range(200)]
    assert (len(edges), len(set(edges))) == (200, 1)
    assert not any(task.done() for task in followers)
    gate.open()
    await sched.join()
