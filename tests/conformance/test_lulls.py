"""A free or a load waits for the device, and the driver blocks all other threads meanwhile."""

import anyio
import pytest

import streamsched as ss
from streamsched._runtime import lull, process
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.on("cuda", "hip", "gpu")]


async def test_a_free_that_nobody_waits_for_lets_work_go_on(rig, monkeypatch):
    monkeypatch.setattr(lull, "_PATIENCE", 60)
    async with ss.Scheduler(rig.devices[0]) as old:
        kept, engine = await old.pinned(4, "int32"), old._runtime.engine
    async with rig.open() as lab:
        held, free = await lab.ints(0), await lab.ints(0)
        (gate := lab.gate()).hold(held)
        del kept
        for _ in range(10):
            await anyio.sleep(0.01)
            await lab.add(free, 1)
        assert engine in process.running
        gate.open()
        await until(lambda: engine not in process.running)
        assert await lab.values(free) == [10] * 4


@pytest.mark.parametrize("call", ["empty_cache", "compile"])
async def test_tasks_wait_on_the_host_for_one_that_is_wanted(lab, sched, call, monkeypatch):
    held, free, looks = await lab.ints(0), await lab.ints(0), []
    sched.empty(64 << 20, "uint8")
    look = lull._are_idle
    monkeypatch.setattr(lull, "_are_idle", lambda *args: looks.append(1) or look(*args))
    (gate := lab.gate()).hold(held)
    arguments = ("__global__ void k() {}", "k") if call == "compile" else ()
    async with anyio.create_task_group() as group:
        group.start_soon(getattr(sched, call), *arguments)
        await until(lambda: looks)
        added, withdrawn = lab.add(free, 1), lab.add(lab.sched.empty(4, "int32"), 1)
        await anyio.sleep(0.02)
        assert (added.done(), withdrawn.cancel()) == (False, True)
        gate.open()
    assert await lab.values(free) == [1] * 4
