"""Cancelled waits, withdrawn tasks, groups and backpressure."""

import threading

import anyio
import numpy as np
import pytest

import streamsched as ss

pytestmark = pytest.mark.anyio


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


async def test_cancelling_an_await_stops_only_that_waiting(lab, sched):
    x, gate, results = await lab.ints(1), lab.gate(), []
    gate.hold(x)
    download = sched.to_host(x)
    allocated = sched.memory_statistics().allocated
    del x

    async def other_waiter():
        results.append((await download).tolist())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other_waiter)
        for _ in range(2):
            with anyio.move_on_after(0.002):
                await download
        assert sched.memory_statistics().allocated == allocated
        gate.open()
    assert results == [[2, 1, 1, 1]]


async def test_a_withdrawn_task_still_orders_its_successors(lab, sched, release):
    x, gate = await lab.ints(), lab.gate()
    blocker = sched.run_on_host(release.wait, 60)
    first = gate.hold(x)
    second = sched.fill(x, 2, after=blocker)
    third = sched.fill(x, 3)
    assert second.cancel()
    assert not second.cancel()
    assert not first.cancel()
    release.set()
    await blocker
    assert not third.done()
    gate.open()
    assert await lab.values(x) == [3] * 4


async def test_dependents_of_a_withdrawn_task_end_at_once_and_nothing_failed(lab, sched, release):
    x, y = await lab.ints(), await lab.ints()
    withdrawn = lab.add(x, 1, after=sched.run_on_host(release.wait, 60))
    early = [lab.assign(y, x), sched.to_host(y), sched.run_on_host(int, after=withdrawn)]
    assert withdrawn.cancel()
    for task in (withdrawn, *early, sched.to_host(x)):
        with pytest.raises(ss.TaskCancelledError):
            await task
    sched.fill(x, 4)
    release.set()
    assert await lab.values(x) == [4] * 4
    await sched.join()
    assert (sched.statistics().cancelled, sched.statistics().failed) == (5, 0)


async def test_a_reader_of_bytes_written_again_survives_a_withdrawal(lab, sched, release):
    x = await lab.ints()
    withdrawn = sched.fill(x, 1, after=sched.run_on_host(release.wait, 60))
    sched.fill(x[:2], 2)
    sched.fill(x[2:], 3)
    download = sched.to_host(x)
    withdrawn.cancel()
    release.set()
    assert (await download).tolist() == [2, 2, 3, 3]


async def test_an_exception_in_a_group_withdraws_what_is_not_issued(lab, sched, release):
    x = await lab.ints()
    with pytest.raises(KeyError), sched.group() as group:
        running = sched.run_on_host(release.wait, 60)
        waiting = [sched.copy(x, np.ones(4, "int32"), after=running), lab.add(x, 1)]
        raise KeyError
    assert all(task.done() for task in waiting)
    release.set()
    assert await running
    with pytest.raises(ss.TaskCancelledError):
        await group


async def test_a_group_collects_only_its_own_async_task(lab, sched, release):
    blocker, others = sched.run_on_host(release.wait, 60), []

    async def child():
        others.append(sched.run_on_host(int, after=blocker))

    with anyio.CancelScope() as scope, sched.group():
        own = sched.run_on_host(int, after=blocker)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child)
        scope.cancel()
        await own
    release.set()
    assert await others[0] == 0
    with pytest.raises(ss.TaskCancelledError):
        own.result()


async def test_a_group_is_awaited_and_named_in_after(lab, sched):
    x, y, gate = await lab.ints(), await lab.ints(), lab.gate()
    with sched.group() as outer:
        held = gate.hold(x)
        with sched.group():
            inner = lab.add(y, 1)
    check = sched.run_on_host(lambda: held.done() and inner.done(), after=outer)
    gate.open()
    await outer
    assert inner.done()
    assert await check


async def test_past_max_pending_submitting_raises_and_waiters_pass_in_order(rig):
    async with rig.open(max_pending=8) as lab:
        sched, x, gate, passed = lab.sched, await lab.ints(), lab.gate(), []
        gate.hold(x)
        for _ in range(7):
            lab.add(x, 1)
        with pytest.raises(ss.BacklogError, match="wait_for_capacity"):
            lab.add(x, 1)

        async def producer(number):
            await sched.wait_for_capacity()
            assert sched.statistics().pending < 4
            passed.append(number)
            lab.add(x, 1)

        async with anyio.create_task_group() as tasks:
            for number in range(20):
                tasks.start_soon(producer, number)
                await anyio.wait_all_tasks_blocked()
            assert passed == []
            gate.open()
        assert passed == list(range(20))
        assert await lab.values(x) == [28, 27, 27, 27]


async def test_capacity_counts_the_bytes_that_tasks_keep_alive(rig):
    async with rig.open(memory_limit=4 << 20) as lab:
        gate = lab.gate()
        gate.hold(await lab.ints(0, 3 << 18))
        with anyio.move_on_after(0.01) as scope:
            await lab.sched.wait_for_capacity()
        assert scope.cancelled_caught
        gate.open()
        await lab.sched.wait_for_capacity()
