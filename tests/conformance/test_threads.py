"""Any thread may submit, any loop may await, and no loop is needed."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
from anyio.to_thread import run_sync

import streamsched as ss

pytestmark = pytest.mark.anyio


def test_a_script_needs_no_event_loop(rig):
    with ss.Scheduler(rig.devices[:1]) as sched:
        lab = ss.block(rig.equip(sched))
        x = sched.to_device(np.int32([1, 2]))
        with sched.group() as group:
            lab.add(x, 3)
        ss.block(group)
        ss.block(sched.wait_for_capacity(64))
        assert ss.block(sched.to_host(x)).tolist() == [4, 5]
        last = sched.run_on_host(int, "7")
    assert last.result() == 7
    with pytest.raises(ss.ClosedError):
        sched.zeros(1, "int8")


def test_leaving_a_plain_block_raises_a_failure_that_nobody_saw(rig):
    with pytest.raises(ValueError, match="seven"), ss.Scheduler(rig.devices[:1]) as sched:
        sched.run_on_host(int, "seven")


@pytest.mark.one_loop
async def test_threads_that_race_lose_no_task(lab):
    x = await lab.ints()

    def work(_):
        for _ in range(200):
            lab.add(x, 1)
        return ss.block(lab.sched.to_host(x))[0]

    with ThreadPoolExecutor(4) as pool:
        seen = await run_sync(lambda: list(pool.map(work, range(4))))
    assert min(seen) >= 200
    assert max(seen) == 800


async def test_two_loops_and_a_blocked_thread_wait_for_one_task(lab):
    x, gate, seen = await lab.ints(), lab.gate(), []
    gate.hold(x)
    task, engine = lab.sched.to_host(x), lab.sched._runtime.engine

    async def wait():
        seen.append((await task)[0])

    async with anyio.create_task_group() as group:
        group.start_soon(wait)
        group.start_soon(run_sync, contextvars.Context().run, asyncio.run, wait())
        group.start_soon(run_sync, ss.block, wait())
        while engine.snapshot().waiting < 3:
            await anyio.sleep(0.002)
        gate.open()
    assert seen == [1, 1, 1]


@pytest.mark.one_loop
async def test_a_timeout_stops_the_waiting_and_not_the_work(lab):
    x, gate = await lab.ints(), lab.gate()
    task = gate.hold(x, name="held")
    with pytest.raises(TimeoutError, match="held"):
        await run_sync(ss.block, task, 0.01)
    with pytest.raises(TimeoutError):
        await run_sync(ss.block, lab.sched.join(), 0)
    gate.open()
    assert await lab.values(x) == [1, 0, 0, 0]


@pytest.mark.on("cpu")
async def test_block_refuses_what_it_cannot_do(sched):
    with pytest.raises(RuntimeError, match="use await"):
        ss.block(sched.join())
    with pytest.raises(TypeError, match="not int"):
        await run_sync(ss.block, 3)
    with pytest.raises(TypeError, match="needs an event loop"):
        await run_sync(ss.block, asyncio.sleep(0))


@pytest.mark.on("cpu")
async def test_a_function_can_neither_submit_nor_block(sched):
    go = threading.Event()
    other = sched.run_on_host(go.wait)
    for call in (lambda: sched.zeros(1, "int8"), lambda: ss.block(other)):
        with pytest.raises(RuntimeError, match="function cannot submit"):
            await sched.run_on_host(call)
    go.set()


@pytest.mark.on("cpu", "sim")
@pytest.mark.parametrize("children", [False, True])
async def test_a_group_collects_from_child_tasks_only_if_asked(sched, children):
    go = threading.Event()
    first, made = sched.run_on_host(go.wait), []

    async def child():
        made.append(sched.run_on_host(int, after=first))

    with pytest.raises(KeyError), sched.group(children=children):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(child)
        raise KeyError
    assert isinstance(made[0].exception(), ss.TaskCancelledError) == children
    go.set()


@pytest.mark.on("cpu", "sim")
async def test_tasks_come_as_they_end_and_a_timeout_loses_none(sched):
    events = [threading.Event() for _ in range(3)]
    tasks = [sched.run_on_host(event.wait) for event in events]
    ended = ss.as_completed([*tasks, tasks[0]])
    for number in (2, 0, 1):
        with anyio.move_on_after(0.005):
            await anext(ended)
        events[number].set()
        assert await anext(ended) is tasks[number]
    assert [task async for task in ended] == []
    with pytest.raises(TypeError, match="takes tasks, not int"):
        ss.as_completed([1])
