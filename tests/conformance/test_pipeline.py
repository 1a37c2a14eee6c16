"""Pipelines."""

import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched.testing import CostModel, Simulator
from tests import kernels

pytestmark = pytest.mark.anyio


@pytest.fixture
def step(lab):
    def add_one(x):
        lab.add(x, 1)
        return x

    return add_one


async def collect(sched, step, batches, **options):
    async with sched.pipeline(step, batches, **options) as results:
        return [result async for result in results]


@pytest.mark.parametrize("pinned", [True, False])
async def test_a_source_off_the_loop_may_refill_one_buffer(sched, step, pinned):
    sizes = [3, 0, 1000, 1_200_000, 7, 1_200_000, 5]
    buffer = await sched.pinned(max(sizes), "int32") if pinned else np.empty(max(sizes), "int32")
    loop_thread = threading.get_ident()

    def batches():
        for number, size in enumerate(sizes):
            assert threading.get_ident() != loop_thread
            buffer[:] = number
            yield buffer[:size]

    results = await collect(sched, step, batches())
    assert [len(result) for result in results] == sizes
    assert all((result == number + 1).all() for number, result in enumerate(results))


async def test_tuples_are_unpacked_and_other_values_passed_through(lab, sched):
    async def batches():
        for number in range(3):
            yield np.full(2, number, "int32"), number

    def step(x, number):
        lab.add(x, number)
        return (x, f"batch {number}") if number else None

    first, second, third = await collect(sched, step, batches())
    assert (first, second[0].tolist(), third[1]) == (None, [2, 2], "batch 2")


@pytest.mark.parametrize("depth", [1, 3])
async def test_depth_bounds_the_batches_in_flight(lab, sched, depth):
    gate, started = lab.gate(), []

    def step(x):
        started.append(gate.hold(x))
        return x

    async with sched.pipeline(step, [np.zeros(1, "int32")] * 8, depth=depth) as results:
        await anyio.wait_all_tasks_blocked()
        assert len(started) == depth
        gate.open()
        taken = 0
        async for _ in results:
            taken += 1
            assert len(started) <= taken + depth
    assert taken == 8


async def test_a_list_is_uploaded_ahead_in_no_more_memory_and_kept_inputs_stay(lab, sched):
    size, kept = 1 << 15, []
    batches = [await sched.pinned(size, "int32") for _ in range(12)]
    for number, batch in enumerate(batches):
        batch[:] = number

    def step(x):
        lab.add(x[:4], 1)
        return x

    results = await collect(sched, step, batches, depth=3)
    assert [(result[0], result[-1]) for result in results] == [(n + 1, n) for n in range(12)]
    assert sched.memory_statistics().peak <= 3 * 4 * size
    assert sum(map(sched.is_pinned, results)) <= 3 + 2
    await collect(sched, kept.append, batches, depth=3)
    assert [(await lab.values(x[:1]))[0] for x in kept] == list(range(12))


@pytest.mark.parametrize("streams", [1, 2, 4])
@pytest.mark.parametrize("size", [16, 1 << 18], ids=["staged results", "pinned results"])
async def test_three_stages_overlap_on_any_number_of_streams(streams, size):
    # On the virtual clock, each stage takes a second.
    cost = CostModel(upload_bandwidth=4 * size, download_bandwidth=4 * size, kernel_duration=1)
    sim = Simulator(cost=cost)
    async with ss.Scheduler(sim, streams=streams) as sched:
        add, batch = await sched.compile(kernels.SOURCE, "add"), await sched.pinned(size, "int32")
        batch[:] = 1

        def step(x):
            sched.launch(add, x, 1, 1, grid=1, block=1)
            return x

        async with sched.pipeline(step, [batch] * 12) as results:
            assert [result[0] async for result in results] == [2] * 12
        assert sim.now == pytest.approx(12 + 2, abs=0.01)


async def test_a_result_does_not_wait_for_the_next_batch(sched, step):
    send, receive = anyio.create_memory_object_stream(1)
    with send, receive:
        send.send_nowait(np.zeros(1, "int32"))
        async with sched.pipeline(step, receive) as results:
            async for result in results:
                if result[0] == 5:
                    break
                send.send_nowait(result)


@pytest.mark.parametrize("culprit", ["source", "step", "task", "body", None])
async def test_any_early_end_cleans_up_and_raises_the_cause(lab, sched, culprit):
    closed, got = threading.Event(), []

    def fail_if(who, number):
        if who == culprit and number == 2:
            raise KeyError(who)

    def batches():
        try:
            for number in range(100):
                fail_if("source", number)
                yield np.full(4, number, "int32"), number
        finally:
            closed.set()

    def step(x, number):
        sched.run_on_host(lambda _: fail_if("task", number), x)
        fail_if("step", number)
        return x

    async def run():
        async with sched.pipeline(step, batches()) as results:
            async for result in results:
                fail_if("body", len(got))
                if len(got) == 2:
                    break
                got.append(result[0])

    if culprit is None:
        await run()
    else:
        with pytest.raises(KeyError, match=culprit):
            await run()
    assert got == [0, 1]
    assert sched.statistics().pending == 0
    assert closed.wait(60)


async def test_cancelling_a_held_pipeline_returns_at_once(lab, sched):
    gate = lab.gate()
    with anyio.move_on_after(0.01) as scope:
        await collect(sched, lambda x: (gate.hold(x), x), [np.zeros(1, "int32")] * 9)
    assert scope.cancelled_caught


@pytest.mark.on("sim")
async def test_an_async_iterator_that_is_falsy_once_empty_is_not_started_again(sched):
    class Rest(list):
        async def __anext__(self):
            if not self:
                raise StopAsyncIteration
            return self.pop(0)

    class Batches:
        starts = 0

        def __aiter__(self):
            self.starts += 1
            assert self.starts == 1
            return Rest([1, 2])

    async with sched.pipeline(lambda batch: batch, Batches()) as results:
        assert [result async for result in results] == [1, 2]
