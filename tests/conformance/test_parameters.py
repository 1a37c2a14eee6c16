"""Graphs that take new values, share their temporaries and call functions."""

import gc
import itertools
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


def launch(lab, kernel, *args, grid=1, **options):
    return lab.sched.launch(lab.module[kernel], *args, 4, grid=grid, block=4, **options)


@pytest.mark.parametrize("length", [1, 150])
async def test_queued_replays_each_keep_their_own_values(lab, sched, length):
    rows, held = await lab.ints(0, (4, 4)), await lab.ints()
    target, amount = ss.Parameter(rows[0]), ss.Parameter(1)
    with sched.capture() as graph:
        for _ in range(length):
            launch(lab, "add", target, amount)
        lab.add(held, 1)
    gate = lab.gate()
    gate.hold(held)
    sched.replay(graph, {target: rows[1], amount: 10})
    sched.replay(graph, {target: rows[2]})
    sched.replay(graph, {amount: np.int64(3)})
    sched.replay(graph)
    gate.open()
    assert await lab.values(rows[:, 0]) == [4 * length, 10 * length, length, 0]


def graph_calls(lab):
    calls = {name.partition("Graph")[2]: n for name, n in lab.rig.driver.counts().items()}
    return {name: n for name, n in calls.items() if name}


@pytest.mark.on("cuda")
async def test_new_values_update_only_their_nodes_of_one_graph(lab, sched):
    x, amount = await lab.ints(), ss.Parameter(1)
    with sched.capture() as graph:
        lab.add(x, 100), lab.add(x, amount), lab.add(x, 100)
    lab.rig.driver.clear_counts()
    for value in (2, 2, 3):
        await sched.replay(graph, {amount: value})
    assert graph_calls(lab) == {"ExecKernelNodeSetParams": 2, "Launch": 3}
    assert await lab.values(x) == [607] * 4


@pytest.mark.on("hip")
async def test_new_values_update_no_node_where_each_update_leaks(lab, sched):
    x, amount = await lab.ints(), ss.Parameter(1)
    with sched.capture() as varying:
        lab.add(x, 100), lab.add(x, amount)
    with sched.capture() as fixed:
        lab.add(x, 1000)
    lab.rig.driver.clear_counts()
    for value in (2, 3):
        sched.replay(varying, {amount: value})
    await sched.replay(fixed)
    assert graph_calls(lab) == {"Launch": 1}
    assert await lab.values(x) == [1205] * 4


async def test_values_that_alias_the_graphs_arrays_keep_program_order(lab, sched):
    x, y, slow = await lab.ints(1), await lab.ints(2), await lab.ints()
    first, second = ss.Parameter(x), ss.Parameter(y)
    gate = lab.gate()
    with sched.capture() as graph:
        launch(lab, "add", first, 10, after=gate.hold(slow))
        launch(lab, "mix", second, second, second)
    sched.replay(graph, {second: x})
    gate.open()
    assert await lab.values(x) == [15 * 11 + 1] * 4


@pytest.mark.needs("lends_streams")
async def test_copies_fills_sizes_and_functions_take_parameters(lab, sched):
    x, seen = await lab.ints(0, 8), []
    source, result = ss.Parameter(np.zeros(8, "int32")), ss.Parameter(np.zeros(8, "int32"))
    value, blocks = ss.Parameter(0), ss.Parameter(1)
    with sched.capture() as graph:
        sched.copy(x, source)
        sched.fill(x[:1], value)
        sched.launch(lab.module["add"], x, 1, 8, grid=blocks, block=4)
        sched.copy(result, x)
        sched.run_on_host(
            lambda given: seen.append(given["out"].sum()) or 1, ss.read({"out": result})
        )
        sched.run_on_stream(lambda stream, array, n: seen.append(n), x, kwargs={"n": value})
    assert not seen
    outputs = np.zeros((2, 8), "int32")
    sched.replay(graph, {source: np.full(8, 5, "int32"), result: outputs[0], value: 2})
    assert await sched.replay(graph, {result: outputs[1], blocks: 2}) is None
    assert outputs.tolist() == [[3, 6, 6, 6, 5, 5, 5, 5], [1] * 8]
    assert seen == [41, 2, 8, 0]


async def test_a_function_that_raises_fails_its_replay_only(lab, sched):
    x, divisor = await lab.ints(), ss.Parameter(1)
    with sched.capture() as graph:
        sched.fill(x, 1)
        sched.run_on_host(divmod, 1, divisor)
        lab.add(x, 1)
    with pytest.raises(ZeroDivisionError):
        await sched.replay(graph, {divisor: 0})
    sched.replay(graph)
    assert await lab.values(x) == [2] * 4


@pytest.mark.parametrize("mirrored", [False, True])
async def test_a_wrong_value_is_refused_with_nothing_enqueued(rig, lab, sched, mirrored):
    x, wide = await lab.ints(), await lab.ints(0, 8)
    target, amount = ss.Parameter(x), ss.Parameter(1)
    with sched.capture() as graph:
        sched.fill(sched.mirror(np.zeros(4, "int32")) if mirrored else wide, 1)
        launch(lab, "add", target, amount)
    before = sched.statistics()
    async with ss.Scheduler(rig.devices[0]) as other:
        for values, error, words in (
            ({amount: 1.5}, TypeError, "argument 2"),
            ({amount: 1 << 40}, (OverflowError, ValueError), "argument 2"),
            ({amount: x}, TypeError, "must be a scalar"),
            ({target: 0}, TypeError, "must be an Array"),
            ({target: np.zeros(4, "int32")}, TypeError, "must be an Array"),
            ({target: ss.read(x)}, TypeError, "must be an Array"),
            ({target: wide}, ValueError, r"shape \(8,\)"),
            ({target: wide[::2]}, ValueError, r"strides \(8,\)"),
            ({target: x.view("float32")}, TypeError, "dtype float32"),
            ({target: other.empty(4, "int32")}, ValueError, "another scheduler"),
            ({ss.Parameter(1): 1}, ValueError, "no task of this graph"),
            ({"amount": 1}, TypeError, "no Parameter"),
            ([1], TypeError, "mapping"),
        ):
            with pytest.raises(error, match=words):
                sched.replay(graph, values)
    assert sched.statistics().submitted == before.submitted
    assert sched.statistics().event_records == before.event_records


async def test_a_parameter_is_one_value_and_only_for_a_capture(lab, sched):
    x = await lab.ints()
    array, number = ss.Parameter(x), ss.Parameter(1)
    for call in (
        lambda: launch(lab, "add", array, 1),
        lambda: lab.add(x, number),
        lambda: sched.copy(x, array),
        lambda: sched.fill(x, number),
        lambda: sched.to_host(array),
        lambda: sched.run_on_host(print, {"n": number}),
    ):
        with pytest.raises(TypeError, match="only a task inside a capture"):
            call()
    for default in ([x], array, ss.read(x)):
        with pytest.raises(TypeError, match="one scalar or one array"):
            ss.Parameter(default)


async def test_a_chain_of_temporaries_fits_where_four_would(rig):
    async with rig.open(memory_limit=5 * 1024) as lab:
        sched, x = lab.sched, await lab.ints(1, 256)
        first = x
        with sched.capture() as graph:
            for _ in range(50):
                x, last = sched.empty(256, "int32"), x
                sched.copy(x, last)
                lab.add(x, 1)
            del last
        for start in (1, 7):
            sched.fill(first, start)
            sched.replay(graph)
            assert await lab.values(x) == [start + 50] * 256
        del graph, x, first
        gc.collect()
        await sched.join()
        assert sched.memory_statistics().allocated == 0


async def test_an_array_that_outlives_a_capture_shares_with_no_temporary(lab, sched):
    total = await lab.ints()
    with sched.capture() as graph:
        scratch = sched.empty(4, "int32")
        sched.fill(scratch[:], 5)
        lab.assign(total, scratch)
        del scratch
        given = sched.empty(4, "int32")
        lab.mix(total, given, given)
    sched.fill(given, 2)
    sched.replay(graph)
    assert (await lab.values(total), await lab.values(given)) == ([40] * 4, [2] * 4)


async def test_a_withdrawn_replay_spoils_no_temporary_for_good(lab, sched):
    x, release = await lab.ints(3), threading.Event()
    out = await lab.ints()
    with sched.capture() as graph:
        between = sched.empty(4, "int32")
        lab.assign(between, x)
        sched.copy(out, between)
        del between
    assert sched.replay(graph, after=sched.run_on_host(release.wait, 60)).cancel()
    sched.replay(graph)
    release.set()
    assert await lab.values(out) == [3] * 4


async def test_temporaries_that_are_dropped_together_share_once_the_capture_ends(lab, sched):
    x = await lab.ints(0, 256)
    with sched.capture() as graph:
        chain = [x, *(sched.empty(256, "int32") for _ in range(20)), x]
        for src, dst in itertools.pairwise(chain):
            sched.copy(dst, src)
            lab.add(dst[128:], 1)
        del chain, src, dst
    assert sched.memory_statistics().allocated == 3 * 1024
    sched.replay(graph)
    assert await lab.values(x[127:129]) == [0, 21]


async def test_an_array_that_was_filled_from_outside_the_capture_is_no_temporary(lab, sched):
    total = await lab.ints()
    with sched.capture() as graph:
        constant = sched.empty(4, "int32")
        await anyio.to_thread.run_sync(sched.fill, constant, 3)
        lab.assign(total, constant)
        del constant
        sched.fill(sched.empty(4, "int32"), 9)
    sched.replay(graph), sched.replay(graph)
    assert await lab.values(total) == [3] * 4
