"""Failures reach the tasks that needed the result, and the user."""

import gc
import threading
import traceback
import weakref

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched._runtime.stepper import Stepper
from tests.rig import until

pytestmark = pytest.mark.anyio


class Boom(Exception):
    pass


def boom(*_):
    raise Boom("first")


async def test_a_failure_spoils_what_it_would_write_and_nothing_else(lab, sched):
    x, y, z = await lab.ints(1, 8), await lab.ints(2), await lab.ints()
    failed = sched.run_on_host(boom, x[:4], ss.read(y))
    reader = lab.assign(z, x[2:6])
    second_hand = sched.to_host(z)
    follower = sched.run_on_host(int, after=failed)
    assert await lab.values(x[4:]) == [1] * 4
    assert await lab.values(y) == [2] * 4
    with pytest.raises(Boom) as first:
        await failed
    for task in (reader, second_hand, follower, sched.to_host(x), lab.add(x, 1, after=failed)):
        with pytest.raises(ss.DependencyError) as caught:
            await task
        assert caught.value.__cause__ is first.value
    assert sched.statistics().failed == 6


async def test_overwriting_mends_exactly_the_bytes_written(lab, sched):
    x = await lab.ints(0, (4, 4))
    with pytest.raises(Boom):
        await sched.run_on_host(boom, x)
    sched.fill(x[:, :2], 1)
    sched.copy(x[:2, 2:], np.full((2, 2), 2, "int32"))
    assert await lab.values(x[:2]) == [[1, 1, 2, 2]] * 2
    sched.run_on_host(len, ss.overwrite(x[2]))
    await sched.to_host(x[:3])
    with pytest.raises(ss.DependencyError):
        await sched.to_host(x[3, 1:3])
    del x
    await sched.to_host(sched.empty((4, 4), "int32"))


async def test_a_failed_requests_arrays_go_with_no_garbage_collection(sched):
    async def request():
        x = sched.zeros(4, "int32")
        download = sched.to_host(x, after=sched.run_on_host(boom))
        with pytest.raises(ss.DependencyError):
            await download

    gc.disable()
    try:
        await request()
        await until(lambda: sched.memory_statistics().allocated == 0)
    finally:
        gc.enable()


async def test_a_snapshot_of_spoiled_host_bytes_is_spoiled(sched):
    host = np.zeros(4)
    with pytest.raises(Boom):
        await sched.run_on_host(boom, host)
    with pytest.raises(ss.DependencyError):
        await sched.to_host(sched.to_device(host))


async def test_a_new_host_array_at_a_spoiled_address_is_clean(sched):
    storage = bytearray(64)
    host = np.frombuffer(storage)
    gone = weakref.ref(host)
    with pytest.raises(Boom):
        await sched.run_on_host(boom, host)
    del host
    await until(lambda: gone() is None)
    assert await sched.run_on_host(len, np.frombuffer(storage)) == 8


@pytest.mark.needs("lends_streams")
async def test_a_function_that_fails_on_a_stream_spoils_its_arrays(lab, sched):
    x = await lab.ints()
    failed, reader = sched.run_on_stream(boom, x), lab.add(x, 1)
    with pytest.raises(ss.DependencyError):
        await reader
    with pytest.raises(Boom):
        await failed


async def test_join_raises_failures_that_nobody_saw_once(sched):
    sched.run_on_host(boom, name="one")
    sched.run_on_host(boom, name="two")
    with pytest.raises(Boom) as caught:
        await sched.join()
    notes = " ".join(caught.value.__notes__)
    assert "one" in notes
    assert "two" in notes
    await sched.join()


async def test_join_leaves_a_failure_to_the_task_that_awaits_it(sched):
    release = threading.Event()
    failing = sched.run_on_host(lambda: release.wait(60) and boom())

    async def see():
        with pytest.raises(Boom):
            await failing

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(see)
        await anyio.wait_all_tasks_blocked()
        release.set()
        await sched.join()


async def test_closing_raises_an_unseen_failure_or_notes_it(rig):
    with pytest.raises(Boom):
        async with ss.Scheduler(rig.devices[0]) as sched:
            sched.run_on_host(boom)
    with pytest.raises(KeyError) as caught:
        async with ss.Scheduler(rig.devices[0]) as sched:
            sched.run_on_host(boom)
            raise KeyError
    assert "Boom" in caught.value.__notes__[0]


async def test_a_failure_whose_waiter_was_cancelled_is_logged(sched, caplog):
    release = threading.Event()
    failing = sched.run_on_host(lambda: release.wait(60) and boom(), name="late")
    with anyio.move_on_after(0):
        await failing
    release.set()
    await sched.join()
    assert [record.getMessage() for record in caplog.records] == [
        "late failed, after its waiter was cancelled"
    ]


@pytest.mark.on("cpu")
async def test_only_so_many_unseen_failures_are_kept_and_the_rest_are_logged(sched, caplog):
    for _ in range(100):
        sched.run_on_host(boom)
    with pytest.raises(Boom) as caught:
        await sched.join()
    assert len(caught.value.__notes__) == 16
    assert len(caplog.records) == 84


@pytest.mark.on("cpu")
async def test_awaiting_a_failure_again_does_not_grow_its_traceback(sched):
    failed, depths = sched.run_on_host(boom), set()
    for _ in range(5):
        with pytest.raises(Boom) as caught:
            await failed
        depths.add(len(traceback.extract_tb(caught.value.__traceback__)))
    assert len(depths) == 1
    assert caught.traceback[-1].name == "boom"


@pytest.mark.needs("cuda_source")
@pytest.mark.not_on("gpu")  # A real GPU would be lost to the whole process.
async def test_a_fault_fails_every_task_and_closing_returns(rig):
    rig.leaks = True
    async with rig.open() as lab:
        sched, x = lab.sched, await lab.ints()
        trap = await sched.compile("__global__ void trap(int* x) { __trap(); }", "trap")
        gate, release = lab.gate(), threading.Event()
        gate.hold(x)
        tasks = [sched.launch(trap, x, grid=1, block=1, name="culprit")]
        tasks += [lab.add(x, 1) for _ in range(18)]
        tasks += [sched.to_host(x), sched.run_on_host(release.wait, 60)]
        gate.open()
        for task in tasks:
            with pytest.raises(ss.DeviceLostError):
                await task
        assert "culprit" in sched.fault.suspects
        assert sched.statistics().pending == 0
        for call in (lambda: lab.add(x, 1), lambda: sched.empty(1, "int8")):
            with pytest.raises(ss.DeviceLostError):
                call()
        release.set()


@pytest.mark.on("sim")
@pytest.mark.parametrize("found_first", [False, True])
async def test_closing_raises_a_fault_that_nobody_saw(rig, found_first):
    with pytest.raises(ss.DeviceLostError):
        async with rig.open() as lab:
            with rig.sim.hold():
                lab.sched.zeros(4, "int32")
                rig.sim.fail()
                if found_first:  # By a step of the device, and not by a query.
                    Stepper(lab.sched._runtime.engine)._step()


@pytest.mark.on("cpu")
@pytest.mark.one_loop
async def test_an_image_is_mended_channel_by_channel(sched):
    image = sched.empty((1080, 1920, 4), "uint8")
    with pytest.raises(Boom):
        await sched.run_on_host(boom, ss.overwrite(image))
    for channel in (0, 2, 1, 3):
        with pytest.raises(ss.DependencyError):
            await sched.to_host(image)
        sched.fill(image[..., channel], channel)
        assert (await sched.to_host(image[-1, :, channel]) == channel).all()
    assert (await sched.to_host(image) == np.arange(4)).all()
