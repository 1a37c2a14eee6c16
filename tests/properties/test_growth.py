"""What must not grow with the number of tasks: memory, threads, and the work for each."""

import contextlib
import gc
import itertools
import logging
import sys
import threading

import pytest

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


@contextlib.contextmanager
def counting_lines():
    """Count the lines that this thread runs, and those started meanwhile."""
    counter = itertools.count()

    def trace(*_):
        next(counter)
        return trace

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        yield counter
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


@pytest.mark.on("sim")
@pytest.mark.parametrize("fate", FATES)
async def test_the_work_for_a_chain_of_held_tasks_is_linear_in_its_length(rig, fate):
    with counting_lines() as counter:
        async with rig.open() as lab:
            each = []
            for length in (400, 3200):
                start = next(counter)
                await chain(lab, length, fate)
                each.append((next(counter) - start) / length)
    assert 10 < each[1] < 1.5 * each[0]


@pytest.mark.on("cpu")
@pytest.mark.parametrize("fate", FATES)
async def test_a_chain_of_100_000_held_tasks_ends_with_no_recursion(rig, fate):
    async with rig.open(max_pending=200_000) as lab:
        await chain(lab, 100_000, fate)
        counts = lab.sched.statistics()
    ended = {"fails": counts.failed, "is withdrawn": counts.cancelled, "finishes": counts.completed}
    assert ended[fate] >= 100_000
