"""Program order, with no needless order, and with the device running ahead."""

import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.rig import Rig, until

pytestmark = pytest.mark.anyio


async def test_saxpy_matches_numpy(lab, sched):
    n = 1 << 16
    x = sched.to_device(np.arange(n, dtype="float32"))
    y = sched.zeros(n, "float32")
    await sched.launch(lab.module["saxpy"], 2.0, x, y, n, grid=n // 256, block=256)
    np.testing.assert_array_equal(await sched.to_host(y), 2 * np.arange(n, dtype="float32"))


async def test_a_download_follows_a_held_writer(lab, sched):
    x, gate = await lab.ints(5), lab.gate()
    gate.hold(x)
    download = sched.to_host(x)
    assert not download.done()
    with pytest.raises(RuntimeError, match="has not finished"):
        download.result()
    gate.open()
    assert (await download).tolist() == [6, 5, 5, 5]
    assert download.result() is await download


async def test_an_upload_follows_held_readers_of_an_overlapping_view(lab, sched):
    x, a, b = await lab.ints(1, 8), await lab.ints(), await lab.ints()
    gate = lab.gate()
    for out, part in ((a, x[:4]), (b, x[2:6])):
        gate.hold(out)
        lab.assign(out, part)
    sched.copy(x[3:5], np.array([9, 9], "int32"))
    gate.open()
    assert await lab.values(a) == await lab.values(b) == [1, 1, 1, 1]
    assert await lab.values(x) == [1, 1, 1, 9, 9, 1, 1, 1]


async def test_host_arrays_order_tasks_too(lab, sched):
    x, y, host = await lab.ints(3), await lab.ints(), np.zeros(4, "int32")
    gate = lab.gate()
    gate.hold(x)
    sched.copy(host, x)
    sched.run_on_host(lambda array: np.multiply(array, 10, out=array), host[:2])
    sched.copy(y, host)
    sched.fill(host, -1)
    gate.open()
    assert await lab.values(y) == [40, 30, 3, 3]
    await sched.join()
    assert host.tolist() == [-1] * 4


async def test_a_chain_makes_no_wait_and_a_join_of_two_makes_one(lab, sched):
    a, b = await lab.ints(), await lab.ints()
    gate = lab.gate()
    before = sched.statistics().stream_waits
    for array in (a, b):
        gate.hold(array)
        for _ in range(10):
            lab.add(array, 1)
    assert sched.statistics().stream_waits == before
    lab.mix(a, b, b)
    lab.mix(a, b, b)
    assert sched.statistics().stream_waits == before + 1


@pytest.mark.needs("independent_streams")
async def test_each_stream_runs_a_task_of_its_own_at_once(rig):
    async with rig.open(streams=4) as lab:
        arrays = [await lab.ints() for _ in range(4)]
        gates = [lab.gate() for _ in arrays]
        tasks = [gate.hold(array) for gate, array in zip(gates, arrays, strict=True)]
        while gates:  # The last one ends first, which it could not if it were behind another.
            gates.pop().open()
            await tasks.pop()
            assert not any(task.done() for task in tasks)


@pytest.mark.needs("independent_streams")
async def test_a_stalled_chain_ties_up_one_stream(rig):
    async with rig.open(streams=2) as lab:
        sched, x, y = lab.sched, await lab.ints(), await lab.ints()
        host = await sched.pinned(4, "int32")
        held = lab.gate().hold(x)
        for _ in range(500):
            lab.add(x, 1)
            sched.copy(host, x)
            sched.copy(x, host)
        for _ in range(5):
            await lab.add(y, 1)
        assert await lab.values(y) == [5] * 4
        assert not held.done()


@pytest.mark.needs("independent_streams")
async def test_a_task_takes_whichever_stream_frees_first(rig):
    async with rig.open(streams=2) as lab:
        a, b, c = [await lab.ints() for _ in range(3)]
        first, second = lab.gate(), lab.gate()
        first.hold(a)
        second.hold(b)
        late = lab.add(c, 1)
        second.open()
        await late


@pytest.mark.one_loop
@pytest.mark.needs("independent_streams")
@pytest.mark.parametrize("stalled", [0, 1])
async def test_a_backlog_drains_past_a_stalled_stream(rig, stalled):
    async with rig.open(streams=2) as lab:
        sched, x = lab.sched, await lab.ints(shape=2000)
        start, gates = threading.Event(), [lab.gate(), lab.gate()]
        sched.run_on_host(lambda _: start.wait(), x)
        held = [gate.hold(x[index : index + 1]) for index, gate in enumerate(gates)]
        tasks = [lab.add(x[index : index + 1], 1) for index in range(2, 2000)]
        start.set()
        await until(lambda: sched.statistics().event_records > 600)  # Both streams are full.
        gates[1 - stalled].open()
        await until(tasks[-1].done)
        assert not held[stalled].done()


@pytest.mark.needs("independent_streams")
async def test_waiting_copies_block_no_unrelated_copy(lab, sched):
    x, y, z = await lab.ints(), await lab.ints(7), await lab.ints()
    hosts = [await sched.pinned(4, "int32") for _ in range(8)]
    lab.gate().hold(x)
    waiting = [sched.copy(host, x) for host in hosts] + [sched.to_host(x) for _ in hosts]
    await sched.copy(z, y)
    assert await lab.values(z) == [7] * 4
    assert await lab.values(sched.to_device(np.int32([1, 2]))) == [1, 2]
    assert not any(task.done() for task in waiting)


@pytest.mark.needs("independent_streams")
async def test_readers_and_disjoint_slices_are_independent(lab, sched):
    x, out = await lab.ints(2, (4, 8)), await lab.ints(0, 8)
    gate = lab.gate()
    held = gate.hold(x[0])
    sched.fill(x[1:, :4], 5, after=held)
    await sched.fill(x[1:, 4:], 6)
    gate.hold(out, after=held)
    lab.assign(out[:4], x[3, 4:])
    assert await lab.values(x[1:, 4:]) == [[6] * 4] * 3
    assert not held.done()


async def test_dependents_are_issued_before_their_predecessor_ends(lab, sched):
    x, y = await lab.ints(), await lab.ints()
    lab.gate().hold(x)
    tasks = [lab.add(x, 1), lab.assign(y, x), sched.to_host(y)]
    assert [task.cancel() for task in tasks] == [False] * 3


async def test_after_orders_tasks_that_share_no_array(lab, sched):
    x, seen = await lab.ints(), []
    gate = lab.gate()
    held = gate.hold(x)
    late = sched.run_on_host(lambda: seen.append("late"), after=[held])
    await sched.run_on_host(seen.append, "early")
    gate.open()
    await late
    assert held.done()
    assert seen == ["early", "late"]


async def test_no_ops_pass_on_their_dependencies(lab, sched):
    x, gate = await lab.ints(), lab.gate()
    held = gate.hold(x)
    no_ops = [
        sched.copy(x[:0], np.empty(0, "int32"), after=held),
        sched.launch(lab.module["add"], x, 1, 4, grid=0, block=1),
        sched.fill(sched.empty((0, 3), "int8"), 1, after=held),
        sched.to_host(x[:0], after=held),
    ]
    followers = [sched.run_on_host(held.done, after=no_op) for no_op in no_ops]
    assert not any(task.done() for task in no_ops + followers)
    gate.open()
    assert [await task for task in followers] == [True] * 4
    assert await lab.values(x) == [1, 0, 0, 0]


@pytest.mark.one_loop
async def test_thousands_of_launches_behind_a_held_task_block_nobody(lab, sched):
    x, gate = await lab.ints(), lab.gate()
    gate.hold(x)
    for _ in range(5000):
        lab.add(x, 1)
    assert sched.statistics().pending == 5001
    gate.open()
    assert await lab.values(x) == [5001, 5000, 5000, 5000]


async def test_work_advances_with_no_turn_of_the_loop(lab, sched):
    x, reached = await lab.ints(), threading.Event()
    host = np.zeros(4, "int32")
    sched.run_on_host(lambda array: array.fill(3), host)
    sched.copy(x, host)
    lab.add(x, 1)
    sched.copy(host, x)
    sched.run_on_host(lambda _: reached.set(), ss.read(host))
    assert reached.wait(60)
    assert host.tolist() == [4] * 4


async def test_the_loop_turns_while_a_small_download_waits(lab, sched):
    x, host, gate = await lab.ints(1, 1), np.zeros(1, "int32"), lab.gate()
    gate.hold(x)
    download = sched.copy(host, x)
    with anyio.move_on_after(0.01) as scope:
        await download
    assert scope.cancelled_caught
    gate.open()
    await download
    assert host[0] == 2


async def test_declarations_replace_the_default_of_reading_and_writing(sched):
    host, release = np.zeros(4), threading.Event()
    slow = sched.run_on_host(lambda _: release.wait(60), ss.read(host))
    got = await sched.run_on_host(lambda arrays: arrays, [ss.read(host), (ss.read(host[:2]), 1)])
    assert got[0] is host
    assert got[1][1] == 1
    writer = sched.run_on_host(lambda _: slow.done(), [(host,)])
    release.set()
    assert await writer


async def test_tasks_put_on_one_stream_run_in_order(lab, sched):
    x, y, gate = await lab.ints(), await lab.ints(), lab.gate()
    with sched.on(sched.streams[1]):
        assert sched.current_stream is sched.streams[1]
        with sched.on(None):
            held = gate.hold(x)
        second = lab.add(y, 1)
    assert sched.current_stream is None
    check = sched.run_on_host(held.done, after=second)
    gate.open()
    assert await check


@pytest.mark.on("sim")
async def test_the_simulators_seed_fixes_the_order(backend):
    async def order(seed):
        async with Rig(backend, seed).open(trace=True) as lab:
            sched = lab.sched
            for number in range(12):
                x, host = sched.empty(50_000, "int32"), np.zeros(50_000, "int32")
                sched.copy(x, host, name=f"up {number}")
                lab.add(x[:4], 1, name=f"add {number}")
                sched.copy(host, x, name=f"down {number}")
            await sched.join()
            return [(span.name, span.stream.id) for span in sched.trace.spans]

    assert await order(1) == await order(1) != await order(2)


async def test_statistics_count_the_users_tasks(lab, sched):
    x = sched.to_device(np.zeros(4, "int32"))
    lab.add(x, 1)
    sched.to_host(x)
    await sched.join()
    counts = sched.statistics()
    assert (counts.submitted, counts.completed, counts.pending) == (3, 3, 0)
    assert counts.failed == counts.cancelled == 0
