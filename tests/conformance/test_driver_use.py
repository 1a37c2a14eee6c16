"""What the scheduler asks of a GPU driver, as the stand-ins see it."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.on("cuda", "hip")]


def calls(rig, *words, thread=None):
    counts = rig.driver.counts(thread)
    return sum(n for name, n in counts.items() if any(word in name for word in words))


async def test_the_loop_never_frees_or_pins_memory(rig):
    async with rig.open(memory_limit=8 << 20) as lab:
        sched, x = lab.sched, await lab.ints()
        unrelated = [sched.empty(6 << 20, "uint8"), await sched.pinned(1 << 22, "uint8")]
        rig.driver.clear_counts()
        lab.gate().hold(x)
        unrelated.clear()
        gc.collect()
        sched.empty(7 << 20, "uint8")  # Fits only if the smaller block is given back.
        sched.to_host(sched.to_device(np.zeros(1000)))
        assert calls(rig, "Free", "HostAlloc", "HostMalloc", thread=threading.get_native_id()) == 0


@pytest.mark.one_loop
async def test_warm_staged_copies_allocate_nothing(rig, sched):
    host, big = np.zeros(2000, "int32")[::2], np.zeros(5 << 20, "uint8")
    x, y = sched.to_device(host), sched.to_device(big)

    async def copies(rounds):
        for _ in range(rounds):
            sched.copy(x, host)
            await sched.copy(host, x)
        await sched.copy(y, big)
        await sched.copy(big, y)

    await copies(10)
    rig.driver.clear_counts()
    await copies(500)
    assert calls(rig, "Memcpy") >= 1000
    assert calls(rig, "Alloc", "Malloc", "Free", "EventCreate") == 0


async def test_queries_do_not_grow_with_waiters_and_stop_when_idle(rig, lab, sched):
    gate = lab.gate()
    held = gate.hold(await lab.ints())
    before = sched.statistics().event_queries

    async def waiter():
        await held

    async with anyio.create_task_group() as tasks:
        for _ in range(3000):
            tasks.start_soon(waiter)
        await anyio.wait_all_tasks_blocked()
        assert sched.statistics().event_queries - before < 1000
        gate.open()
    await until(lambda: not sched._runtime.engine.snapshot().attended)
    rig.driver.clear_counts()
    await anyio.sleep(0.03)  # There is no event for nothing happening.
    assert calls(rig, "Event") == 0


async def test_only_the_named_device_is_touched_and_the_callers_stays_current(rig):
    before = rig.driver.current_device()
    async with ss.Scheduler(rig.devices[1]) as sched:
        lab = await rig.equip(sched)
        x = sched.to_device(np.zeros(4, "int32"))
        lab.add(x, 1)
        assert await sched.run_on_stream(lambda _: rig.driver.current_device()) == 1
        assert await lab.values(x) == [1] * 4
        assert rig.driver.current_device() == before
    assert rig.driver.touched() == [1]


async def test_a_held_legacy_stream_holds_none_of_ours(rig, lab, sched):
    x = await lab.ints()
    with rig.driver.held(rig.driver.LEGACY):
        legacy = sched.record(0)
        lab.add(x, 1)
        assert await lab.values(x) == [1] * 4
    await legacy


async def test_polling_leaves_another_threads_global_capture_alone(rig, lab, sched):
    backend = sched._runtime.backend
    api = backend.driver.api
    if rig.name == "cuda":
        begin, end, mode = api.cuStreamBeginCapture, api.cuStreamEndCapture, api.CUstreamCaptureMode
    else:
        begin, end, mode = (
            api.hipStreamBeginCapture,
            api.hipStreamEndCapture,
            api.hipStreamCaptureMode,
        )

    def bound(call, *args):
        with backend.bound(0):
            return call(*args)

    stream = bound(backend.create_stream, 0)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(bound, begin, stream.handle, mode(0)).result()[0] == 0
        x = sched.zeros(4, "int32")
        lab.add(x, 1)
        assert await lab.values(x) == [1] * 4
        status, graph = other.submit(bound, end, stream.handle).result()
    assert status == 0
    bound(backend.driver.calls.graph_destroy, graph)
    bound(backend.destroy_stream, stream)


@pytest.mark.on("hip")
async def test_polling_leaves_no_last_error(rig, lab):
    assert not lab.gate().hold(await lab.ints()).done()
    assert rig.driver.last_error() == 0


@pytest.mark.on("cuda")
@pytest.mark.one_loop
async def test_a_context_that_is_current_already_is_not_pushed_again(rig, lab, sched):
    x = await lab.ints()
    with sched._runtime.backend.bound(0):
        for _ in range(2):  # By the second time the engine has noticed.
            rig.driver.clear_counts()
            for _ in range(300):
                lab.add(x, 1)
        assert calls(rig, "CtxPush", thread=threading.get_native_id()) == 0
    assert await lab.values(x) == [600] * 4
