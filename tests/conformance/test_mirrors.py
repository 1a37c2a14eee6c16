"""Host arrays that the scheduler moves by itself."""

import gc
import itertools
import sys
import threading
from collections import Counter
from functools import partial

import anyio
import numpy as np
import pytest
from anyio.to_thread import run_sync

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

ROW = 256 * 4


def numbers(rows=16):
    return np.arange(rows * 256, dtype="int32").reshape(rows, 256)


def moves(sched):
    return Counter(span.name for span in sched.trace.spans if span.stream and span.name != "add")


async def test_a_working_set_that_fits_moves_once_each_way_and_only_if_changed(lab, sched):
    host, total = numbers(), await lab.ints(0, 256)
    mirror = sched.mirror(host)
    sched.trace.start()
    for _ in range(3):
        for row in range(4):
            lab.add(mirror[row], 1)
            lab.assign(total, mirror[4 + row], name="add")
    sched.fill(mirror[8], 7, name="add")
    await mirror.flush()
    await mirror.flush()
    lab.assign(total, mirror[0], name="add")
    await sched.join()
    assert moves(sched) == {"fetch": 8, "flush": 5}
    expected = numbers()
    expected[:4] += 3
    expected[8] = 7
    assert (host == expected).all()


async def test_a_larger_slice_takes_what_is_on_the_device_from_there(lab, sched):
    host = numbers(4)
    mirror = sched.mirror(host)
    sched.trace.start()
    lab.add(mirror[0], 1), lab.add(mirror[:2], 1), lab.add(mirror[1, :8], 1)
    await mirror[1].flush()
    assert (host[:2, 0] - numbers(2)[:, 0]).tolist() == [0, 2]
    assert moves(sched) == {"fetch": 2, "gather": 1, "flush": 1}


@pytest.mark.parametrize("order", ["C", "F"])
async def test_tiles_of_a_memory_map_larger_than_the_device(rig, tmp_path, order):
    host = np.memmap(tmp_path / "data", "int32", "w+", shape=(16, 256), order=order)
    host[:] = numbers()
    async with rig.open(memory_limit=4 * ROW) as lab:
        mirror = lab.sched.mirror(host)
        for _ in range(2):
            for row, column in np.ndindex(4, 4):
                lab.add(mirror[4 * row :][:4, 64 * column : 64 * column + 64], 1)
        assert lab.sched.memory_statistics().peak <= 4 * ROW
    assert (host == numbers() + 2).all()  # Closing has flushed it.


@pytest.mark.needs("lends_streams")
async def test_functions_may_queue_on_more_than_fits_and_keep_no_view(rig):
    host, release = numbers(), threading.Event()
    async with rig.open(memory_limit=2 * ROW) as lab:
        sched, mirror = lab.sched, lab.sched.mirror(host)
        held = sched.run_on_host(release.wait, 60)
        tasks = [
            sched.run_on_stream(lambda _, x: (x["row"].shape, x), {"row": mirror[row]}, after=held)
            for row in range(16)
        ]
        release.set()
        shape, kept = await tasks[0]
        assert shape == (256,)
        assert "only lent" in repr(kept["row"])
    assert (host == numbers()).all()


async def test_a_task_that_cannot_fit_is_refused_and_others_make_room(rig):
    async with rig.open(memory_limit=4 * ROW) as lab:
        sched, host = lab.sched, numbers()
        mirror = sched.mirror(host)
        for row in range(4):
            lab.add(mirror[row], 1)
        with pytest.raises(ss.OutOfMemoryError, match="smaller slices"):
            lab.assign(mirror[:3], mirror[3:6])
        lab.assign(mirror[8:10], mirror[1:3])
        whole = sched.zeros(4 * ROW, "u1")
        with pytest.raises(ss.OutOfMemoryError):
            lab.add(mirror[0], 1)
        del whole
        await mirror.flush()
    assert (host[8:10] == numbers()[1:3] + 1).all()
    assert (host[:4] == numbers(4) + 1).all()


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("withdrawn", [False, True])
async def test_a_task_that_does_not_succeed_loses_no_earlier_change(lab, sched, blind, withdrawn):
    host, release = numbers(2), threading.Event()
    mirror = sched.mirror(host)
    lab.add(mirror[0], 1)
    held = sched.run_on_host(release.wait, 60)
    task = sched.run_on_host(lambda _: 1 / 0, ss.overwrite(mirror) if blind else mirror, after=held)
    assert not withdrawn or task.cancel()
    release.set()
    if not withdrawn:
        with pytest.raises(ZeroDivisionError):
            await mirror.flush()
    await mirror.flush()
    assert (host - numbers(2))[:, 0].tolist() == [1, 0]
    with pytest.raises(ss.TaskCancelledError if withdrawn else ss.DependencyError):
        await lab.add(mirror[0], 1)
    sched.fill(mirror[:, ::2], 5)
    await mirror.flush()
    assert host[:, :2].tolist() == [[5, 2], [5, 257]]


@pytest.mark.on("sim", "cuda", "hip")
async def test_after_a_fault_flush_names_what_was_lost(rig):
    rig.leaks = True
    async with rig.open() as lab:
        mirror = lab.sched.mirror(numbers())
        lab.add(mirror[0], 1), lab.add(mirror[3:5], 1), lab.assign(mirror[0], mirror[9])
        await mirror[0].flush()
        await lab.sched.join()
        rig.sim.fail() if rig.driver is None else rig.driver.fault()
        for _ in range(2):
            with pytest.raises(ss.DeviceLostError, match=r"changes to \[3:5, 0:256\] were lost"):
                await mirror.flush()


@pytest.mark.on("cuda")
async def test_a_write_back_that_the_driver_refuses_is_raised(lab, sched):
    mirror = sched.mirror(numbers())
    await lab.add(mirror[2], 1)
    lab.rig.driver.fail_call(name="cuMemcpyAsync")
    with pytest.raises(ss.DeviceError) as caught:
        await mirror.flush()
    assert caught.value.__notes__ == ["The mirror's changes to [2:3, 0:256] were lost."]


async def test_tasks_on_the_host_array_and_on_its_mirror_keep_program_order(lab, sched):
    host, x = numbers(2), await lab.ints(0, 256)
    mirror = sched.mirror(host)
    with sched.capture() as graph:
        sched.copy(x, host[0])
    release = threading.Event()
    lab.add(mirror[0], 1, after=sched.run_on_host(release.wait, 60))
    with pytest.raises(ValueError, match="unfinished task writes"):
        sched.to_device(host[0])
    release.set()
    lab.add(mirror[0], 1)
    sched.replay(graph)
    sched.fill(host[0], 9)
    lab.mix(x, mirror[0], mirror[0])
    assert await lab.values(x) == [3 * (n + 2) + 12 * 9 + 1 for n in range(256)]
    with pytest.raises(ValueError, match="the same elements"):
        sched.copy(mirror[0], host[0])


@pytest.mark.on("cpu")
async def test_overlapping_slices_are_the_same_memory_in_a_function(sched):
    def shift(_, left, right):
        np.from_dlpack(left)[:] += 1
        return int(np.from_dlpack(right)[0])

    mirror = sched.mirror(np.zeros(8, "int32"))
    assert await sched.run_on_stream(shift, mirror[:5], ss.read(mirror[3:])) == 1


async def test_a_graph_takes_mirrors_that_do_not_fit_at_once(rig):
    host = numbers()
    async with rig.open(memory_limit=2 * ROW) as lab:
        sched, mirror = lab.sched, lab.sched.mirror(host)
        last = ss.Parameter(mirror[0])
        with sched.capture() as graph:
            for row in range(16):
                lab.add(mirror[row], 1)
            sched.fill(last, -1)
        sched.replay(graph)
        assert not sched.replay(graph, {last: mirror[1]}).cancel()
    assert (host[:, 0] - numbers()[:, 0])[2:].tolist() == [2] * 14
    assert host[:2, 0].tolist() == [0, -1]


async def test_a_dropped_mirror_is_written_back_and_lets_go(lab, sched):
    host = numbers()
    lab.add(sched.mirror(host)[1], 1)
    gc.collect()
    await until(lambda: host[1, 0] == 257 and not sched.memory_statistics().allocated)


async def test_what_cannot_be_mirrored_or_written_is_refused(rig, lab, sched):
    records = np.zeros(4, [("a", "i4"), ("b", "i4")])
    for host, error, words in (
        ([1, 2], TypeError, "NumPy array"),
        (await lab.ints(), TypeError, "NumPy array"),
        (np.zeros(2, object), TypeError, "plain values"),
        (np.ma.zeros(2), TypeError, "mask"),
        (records[["a"]], ValueError, "whole records"),
    ):
        with pytest.raises(error, match=words):
            sched.mirror(host)
    frozen = sched.mirror(np.broadcast_to(np.int32([1, 2]), (3, 2)))
    assert await lab.values(frozen[::-1]) == [[1, 2]] * 3
    assert await lab.values(frozen[:0]) == []
    assert await lab.values(sched.mirror(np.array(5))) == 5
    with pytest.raises(ValueError, match="read-only"):
        lab.add(frozen, 1)
    with pytest.raises(TypeError, match="flush"):
        np.asarray(frozen)
    async with ss.Scheduler(rig.devices[0]) as other:
        for call in (other.to_host, lambda one: other.run_on_host(print, one)):
            with pytest.raises(ValueError, match="its own scheduler"):
                call(frozen)


@pytest.mark.needs("cuda_source")
def test_a_script_can_flush_and_a_slice_is_aligned_whatever_is_resident(rig):
    host = np.zeros(16, "int32")
    with ss.Scheduler(rig.devices[0]) as sched:
        wide = ss.block(sched.compile("__global__ void k(int4* x) { x->w += 1; }", "k"))
        mirror = sched.mirror(host)
        for part in (mirror, mirror[1:5]):
            sched.launch(wide, part, grid=1, block=1)
        ss.block(mirror.flush())
        assert host.nonzero()[0].tolist() == [3, 4]
    ss.block(mirror.flush())


@pytest.mark.on("cpu")
@pytest.mark.parametrize("name", ["a wrap", "the array that was exported"])
async def test_a_task_on_any_other_name_for_the_bytes_keeps_program_order(lab, sched, name):
    other = sched.wrap(np.zeros(4, "int32")) if name == "a wrap" else await lab.ints()
    mirror = sched.mirror(np.from_dlpack(other))
    for _ in range(2):
        lab.add(mirror, 1)
        lab.add(other, 10)
    assert await lab.values(mirror) == await lab.values(other) == [22] * 4


@pytest.mark.needs("independent_streams")
async def test_a_flush_waits_for_the_write_back_of_a_scheduler_that_is_closing(rig):
    host = np.zeros(4, "int32")
    async with rig.open() as lab, anyio.create_task_group() as group:
        mirror, gate = lab.sched.mirror(host), lab.gate()
        gate.hold(mirror)
        group.start_soon(lab.sched.aclose)
        await anyio.wait_all_tasks_blocked()
        group.start_soon(run_sync, gate.open)
        await mirror.flush()
        assert host[0] == 1


@pytest.mark.on("cpu", "cuda")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("intruder", ["interrupt", "call"])
async def test_a_call_is_whole_or_nothing_wherever_it_is_broken_into(rig, intruder):
    async with rig.open(memory_limit=4 * ROW) as lab:
        sched, host = lab.sched, numbers(8)
        mirror, expected, refusals = sched.mirror(host), host.copy(), 0

        def intrude():
            nonlocal refusals
            if intruder == "interrupt":
                raise KeyboardInterrupt
            try:
                lab.add(mirror[7], 1)
                expected[7] += 1
            except RuntimeError:
                refusals += 1

        def at_call(calls, number, *_):
            if next(calls) == number:
                intrude()

        for number in range(1, 700, 3):
            lab.add(mirror[1], 1), lab.add(mirror[4:6], 1)
            expected[[1, 4, 5]] += 1
            calls, before = itertools.count(1), sched.statistics().submitted
            sys.settrace(partial(at_call, calls, number))
            try:
                sched.fill(mirror[:3], number)
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            if sched.statistics().submitted > before:
                expected[:3] = number
            await mirror.flush()
            assert (host == expected).all(), number
        assert next(calls) < number, "the last call should have been left in peace"
        assert refusals or intruder == "interrupt"


async def test_a_replay_is_refused_whole_or_else_fails_as_a_task(rig):
    async with rig.open(memory_limit=4 * ROW) as lab:
        sched, host, count = lab.sched, numbers(), await lab.ints()
        mirror, target = sched.mirror(host), ss.Parameter(np.zeros((3, 256), "int32"))
        with sched.capture() as graph:
            lab.add(count, 1)
            sched.copy(target, mirror[:3])
            lab.add(count[1:], 1)
        with sched.capture() as too_large:
            lab.add(count, 1)
            lab.add(mirror, 1)
        with pytest.raises(ValueError, match="same elements"):
            sched.replay(graph, {target: host[:3]})
        with pytest.raises(ss.OutOfMemoryError, match="smaller slices"):
            sched.replay(too_large)
        assert await lab.values(count) == [0] * 4
        crowd = sched.empty(2 * ROW, "uint8")
        with pytest.raises(ss.OutOfMemoryError):
            await sched.replay(graph)
        assert (await lab.values(count[:1]), crowd.nbytes) == ([1], 2 * ROW)
        with pytest.raises(ss.DependencyError):
            await lab.values(count)


@pytest.mark.on("cpu")
async def test_a_slice_that_grows_by_a_row_moves_each_row_a_few_times(lab, sched):
    host, rows = numbers(256), 256
    mirror, expected = sched.mirror(host), host + 1
    sched.trace.start()
    for row in range(1, rows):
        lab.add(mirror[row], 1, uses=ss.read(mirror[:row]))
    await mirror.flush()
    assert (host[1:] == expected[1:]).all()
    assert moves(sched)["fetch"] == rows
    assert moves(sched)["gather"] < 3 * rows


@pytest.mark.parametrize("when", ["clean", "dirty", "flushed"])
async def test_a_check_notices_a_change_by_numpy(rig, when):
    async with rig.open(check=True) as lab:
        host = np.zeros(4, "int32")
        mirror = lab.sched.mirror(host)
        lab.sched.run_on_host(np.add, host, 1, host)
        await (lab.sched.to_host(mirror) if when == "clean" else lab.add(mirror, 1))
        if when == "flushed":
            await mirror.flush()
        host[0] = 9
        with pytest.raises(ss.HazardError, match="the host changed a mirrored array"):
            await (mirror.flush() if when == "dirty" else lab.sched.to_host(mirror))
        assert host[0] == 9


@pytest.mark.needs("raw_pointers")
@pytest.mark.parametrize("resident", [False, True])
async def test_a_check_notices_a_write_past_a_slice(rig, resident):
    async with rig.open(check=True) as lab:
        mirror = lab.sched.mirror(np.zeros(16, "int32"))
        if resident:
            lab.add(mirror, 1)
        with pytest.raises(ss.HazardError, match="past the end of argument 1"):
            await lab.sched.launch(lab.module["add"], mirror[:4], 1, 5, grid=1, block=8)


@pytest.mark.needs("two_devices")
async def test_a_refused_task_leaves_no_slice_looking_current(rig):
    async with rig.open(devices=2) as lab:
        sched = lab.sched
        mirror = sched.mirror(np.zeros(8, "int32"))
        with sched.on(sched.devices[1]):
            lab.add(mirror, 1)
        lab.add(mirror[:4], 1)
        with sched.on(sched.devices[1]):
            with pytest.raises(TypeError):
                lab.add(mirror[:4], "one")
            assert await lab.values(mirror[:4]) == [2] * 4
