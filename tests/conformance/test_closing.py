"""Every way that a scheduler ends."""

import asyncio
import gc
import threading

import anyio
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = pytest.mark.anyio


async def test_closing_waits_for_all_tasks_and_refuses_more(rig):
    sched = ss.Scheduler(rig.devices[0])
    lab = await rig.equip(sched)
    x = sched.zeros(4, "int32")
    for _ in range(50):
        lab.add(x, 1)
    download = sched.to_host(x)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sched.aclose)
        tasks.start_soon(sched.aclose)
    assert (await download).tolist() == [50] * 4
    for call in (lambda: lab.add(x, 1), lambda: sched.empty(1, "int8")):
        with pytest.raises(ss.ClosedError):
            call()
    with pytest.raises(ss.ClosedError):
        await sched.pinned(1, "int8")
    assert sched.fault is None


async def test_an_exception_withdraws_the_unissued_and_waits_for_the_rest(rig):
    with pytest.raises(KeyError):
        async with ss.Scheduler(rig.devices[0]) as sched:
            lab = await rig.equip(sched)
            x, gate = await lab.ints(), lab.gate()
            held = gate.hold(x)
            unissued = sched.run_on_host(int, after=held)
            opener = threading.Thread(target=lambda: (spin_until(unissued.done), gate.open()))
            opener.start()
            raise KeyError
    opener.join()
    assert held.result() is None
    with pytest.raises(ss.TaskCancelledError):
        unissued.result()


def spin_until(condition):
    pause = threading.Event()
    while not condition():
        pause.wait(0.001)


async def test_a_cancelled_close_still_waits_for_issued_work(rig):
    with anyio.CancelScope() as scope:
        async with ss.Scheduler(rig.devices[0]) as sched:
            lab = await rig.equip(sched)
            x = await lab.ints()
            tasks = [lab.add(x, 1) for _ in range(20)]
            scope.cancel()
    assert scope.cancelled_caught
    assert [task.result() for task in tasks] == [None] * 20


async def test_past_close_timeout_tasks_fail_and_their_memory_stays(rig, caplog):
    rig.leaks = True
    with pytest.raises(KeyError):
        async with ss.Scheduler(rig.devices[0], close_timeout=0.02) as sched:
            lab = await rig.equip(sched)
            x, gate = await lab.ints(), lab.gate()
            held = gate.hold(x)
            raise KeyError
    with pytest.raises(ss.ClosedError, match="close_timeout"):
        await held
    assert "leaked" in caplog.text
    del x
    gc.collect()
    gate.open()  # The kernel now writes its array, which must still be there.
    if rig.driver is not None:
        rig.driver.drain()


@pytest.mark.one_loop
async def test_a_second_interrupt_ends_the_wait(rig):
    rig.leaks = True
    sched = ss.Scheduler(rig.devices[0])
    lab = await rig.equip(sched)
    gate = lab.gate()
    held = gate.hold(await lab.ints())
    closer = asyncio.ensure_future(sched.aclose())
    for _ in range(2):
        await anyio.wait_all_tasks_blocked()
        assert not held.done()
        closer.cancel()
    await asyncio.wait([closer])
    gate.open()
    assert closer.cancelled()
    with pytest.raises(ss.ClosedError, match="interrupted"):
        held.result()


async def test_closing_ends_the_threads_even_of_a_scheduler_that_was_only_dropped(rig):
    def threads():
        return {one for one in threading.enumerate() if one.name.startswith("streamsched")}

    before = threads()
    async with rig.open() as lab:
        await lab.sched.run_on_host(int)
    await until(lambda: threads() <= before)
    await ss.Scheduler(rig.devices[0]).run_on_host(int)
    await until(lambda: (gc.collect(), threads() <= before)[1])


def test_work_goes_on_after_the_loop_has_closed(rig, anyio_backend):
    name, options = anyio_backend if isinstance(anyio_backend, tuple) else (anyio_backend, {})
    sched, ended = ss.Scheduler(rig.devices[0]), threading.Event()

    async def leave_work_behind():
        lab = await rig.equip(sched)
        gate = lab.gate()
        task = sched.run_on_host(ended.set, after=gate.hold(await lab.ints()))
        with anyio.move_on_after(0.002):
            await task
        return gate

    anyio.run(leave_work_behind, backend=name, backend_options=options).open()
    assert ended.wait(60)
    anyio.run(sched.aclose)
