"""Cases that random programs reach too seldom to be relied on."""

import gc
import threading

import anyio
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@pytest.mark.parametrize(("dst", "src"), [(np.s_[::2], np.s_[1:11]), (np.s_[5:15], np.s_[::2])])
async def test_a_copy_between_overlapping_views_of_unequal_steps_reads_the_old_bytes(lab, dst, src):
    host, expected = np.arange(20, dtype="int32"), np.arange(20, dtype="int32")
    expected[dst] = expected[src].copy()
    device = lab.sched.to_device(host)
    lab.sched.copy(device[dst], device[src])
    await lab.sched.copy(host[dst], host[src])
    assert host.tolist() == await lab.values(device) == expected.tolist()


async def test_an_overlapping_copy_needs_no_spare_device_memory(rig):
    async with rig.open(memory_limit=256) as lab:
        x = lab.sched.to_device(np.arange(64, dtype="int32"))
        lab.sched.copy(x[1:], x[:-1])
        assert await lab.values(x) == [0, *range(63)]


async def test_a_captured_launch_of_no_blocks_still_orders_its_neighbours(lab, sched):
    x, y = await lab.ints(), await lab.ints()
    with sched.capture() as graph:
        sched.fill(x, 4)
        sched.launch(lab.module["add"], x, 1, 4, grid=0, block=4)
        lab.assign(y, x)
    sched.replay(graph)
    assert await lab.values(y) == [4] * 4


async def test_a_withdrawn_writer_spoils_a_snapshot_rather_than_forbidding_it(sched):
    host, gate = np.zeros(4, "int32"), threading.Event()
    try:
        writer = sched.fill(host, 1, after=sched.run_on_host(gate.wait))
        assert writer.cancel()
        download = sched.to_host(sched.to_device(host))
    finally:
        gate.set()
    with pytest.raises(ss.TaskCancelledError):
        await download


@pytest.mark.on("cuda", "hip")
async def test_a_refusal_early_in_a_long_copy_comes_out_as_itself(rig, sched):
    # Reversed rows take a command each, so that several nodes follow the one that is refused.
    wide, other = sched.empty((1500, 4096), "uint8"), sched.zeros((1500, 4096), "uint8")
    await sched.join()
    rig.driver.fail_call(name={"cuda": "cuMemcpyAsync", "hip": "hipMemcpyAsync"}[rig.name])
    with pytest.raises(ss.DeviceError, match="999"):
        await sched.copy(wide[::-1], other)


@pytest.mark.on("cpu")
async def test_a_failure_leaves_alone_a_suspended_generator_in_its_causes_traceback(sched):
    def catcher():
        try:
            raise KeyError
        except KeyError as error:
            yield error
        yield "still running"

    def fail(cause):
        raise ValueError from cause

    generator = catcher()
    with pytest.raises(ValueError, match=r"^$"):
        await sched.run_on_host(fail, next(generator))
    assert list(generator) == ["still running"]


@pytest.mark.on("cpu")
async def test_an_exception_that_cannot_be_printed_still_reaches_its_dependents(sched):
    class Unprintable(Exception):
        def __repr__(self):
            raise AttributeError

    def fail():
        gate.wait()
        raise Unprintable

    gate = threading.Event()
    dependent = sched.run_on_host(int, after=sched.run_on_host(fail))
    gate.set()
    with anyio.fail_after(10), pytest.raises(ss.DependencyError, match="Unprintable"):
        await dependent


@pytest.mark.on("cpu")
@pytest.mark.parametrize("alias", [as_strided, np.frombuffer, lambda a: np.asarray(memoryview(a))])
async def test_bytes_stay_spoiled_after_the_alias_that_spoiled_them_is_gone(sched, alias):
    host = np.zeros(4)
    sched.run_on_host(lambda _: 1 / 0, alias(host))
    with pytest.raises(ZeroDivisionError):
        await sched.join()
    gc.collect(1)
    with pytest.raises(ss.DependencyError):
        await sched.run_on_host(np.sum, ss.read(host))


@pytest.mark.on("cpu")
async def test_every_task_ends_when_no_more_threads_can_be_started(rig, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    gate = threading.Event()
    async with ss.Scheduler(rig.devices[0]) as sched:
        first = sched.run_on_host(gate.wait)
        tasks = [sched.run_on_host(abs, -number, after=first) for number in range(8)]
        with monkeypatch.context() as patch, anyio.fail_after(10):
            patch.setattr(threading.Thread, "start", refuse)
            gate.set()
            assert [await task for task in tasks] == list(range(8))


@pytest.mark.needs("lends_streams")
async def test_a_checked_task_keeps_its_place_on_a_named_stream(rig):
    async with rig.open(check=True, close_timeout=1) as lab:
        sched, gate, calls = lab.sched, threading.Event(), []
        x = await lab.ints()
        try:
            held = sched.run_on_host(gate.wait)
            with sched.on(sched.streams[0]):
                first = lab.add(x, 1, after=held)
                # It is unchecked, and must neither pass the first nor make that wait for it.
                download = sched.to_host(x)
                last = sched.run_on_stream(lambda _: calls.append(first.done()))
        finally:
            gate.set()
        with anyio.fail_after(10):
            assert (await download).tolist() == [1] * 4
            await last
        assert calls == [True]


@pytest.mark.on("sim")
async def test_a_whole_overwrite_keeps_two_checks_of_the_padding_in_order(rig):
    async with rig.open(check=True) as lab:
        sched, x = lab.sched, await lab.ints()
        with rig.sim.hold():
            lab.add(x, 1)
            with sched.on(sched.streams[3]):
                sched.fill(x, 5)
            lab.add(x, 1)
        assert await lab.values(x) == [6] * 4


async def test_a_checked_replay_may_read_spoiled_bytes_once_it_has_written_them(rig):
    async with rig.open(check=True) as lab:
        sched, x, y, host = lab.sched, await lab.ints(), await lab.ints(), np.zeros(4, "int32")
        with sched.capture() as graph:
            sched.fill(host, 1)
            sched.fill(x, 7)
            sched.copy(y[:2], x[:2])
        with pytest.raises(ZeroDivisionError):
            await sched.run_on_host(lambda _: 1 / 0, x)
        await sched.replay(graph)
        assert await lab.values(y) == [7, 7, 0, 0]
