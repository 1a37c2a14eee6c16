"""Capture and replay."""

import gc
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("pinned", [True, False])
async def test_a_replay_is_one_task_ordered_by_what_it_touches(lab, sched, pinned):
    source, result = [
        await sched.pinned(4, "int32") if pinned else np.empty(4, "int32") for _ in range(2)
    ]
    total = await lab.ints()
    with sched.capture() as graph:
        x, y = sched.empty(4, "int32"), sched.zeros(4, "int32")
        sched.copy(x, source)
        lab.add(y, 1)
        lab.mix(total, x, y)
        sched.copy(result, total)
    del x, y
    gc.collect()
    before, expected = sched.statistics().submitted, 0
    for value in (1, 2, 3):
        sched.fill(source, value)
        last = sched.replay(graph)
        expected = 3 * expected + 5 * value + 8
    assert sched.statistics().submitted == before + 6
    await last
    assert result.tolist() == [expected] * 4


@pytest.mark.one_loop
async def test_a_replayed_chain_records_one_event(lab, sched):
    x = await lab.ints()
    with sched.capture() as graph:
        for _ in range(100):
            lab.add(x, 1)
    before = sched.statistics()
    await sched.replay(graph)
    after = sched.statistics()
    assert (after.event_records, after.stream_waits) == (
        before.event_records + 1,
        before.stream_waits,
    )
    assert await lab.values(x) == [100] * 4


@pytest.mark.one_loop
async def test_long_wide_and_empty_graphs_replay(lab, sched):
    x = await lab.ints(0, (10, 4))
    with sched.capture() as graph:
        for _ in range(120):
            for row in range(10):
                lab.add(x[row], row)
    with sched.capture() as empty:
        pass
    sched.replay(graph)
    sched.replay(graph)
    await sched.replay(empty)
    assert await lab.values(x[:, 0]) == [240 * row for row in range(10)]


async def test_a_graph_that_overwrites_its_arrays_survives_a_withdrawn_replay(lab, sched):
    x, release = await lab.ints(), threading.Event()
    with sched.capture() as graph:
        sched.fill(x, 1)
        lab.add(x, 1)
    assert sched.replay(graph, after=sched.run_on_host(release.wait, 60)).cancel()
    sched.replay(graph)
    release.set()
    assert await lab.values(x) == [2] * 4


@pytest.mark.one_loop
@pytest.mark.parametrize("held", [False, True])
async def test_a_replay_needs_only_the_bytes_that_it_has_not_overwritten(lab, sched, held):
    x, y = await lab.ints(2, (2, 4)), await lab.ints(0, (2, 4))
    with sched.capture() as graph:
        sched.fill(x[:, 0], 1)
        sched.fill(x[1, 1:3], 1)
        lab.assign(y, x)

    def replay_after_spoiling(view):
        release = threading.Event()
        first = sched.run_on_host(release.wait, 60)
        spoiler = sched.fill(view, 9, after=first)
        replay = sched.replay(graph) if held else None
        assert spoiler.cancel()
        release.set()
        return replay or sched.replay(graph)

    await replay_after_spoiling(x[1, :3])
    assert await lab.values(y) == [[1, 2, 2, 2], [1, 1, 1, 2]]
    with pytest.raises(ss.TaskCancelledError):
        await replay_after_spoiling(x[1])


async def test_a_capture_takes_only_what_it_can_repeat_and_only_of_its_own_task(lab, sched):
    x, y = await lab.ints(), await lab.ints()
    outside = sched.fill(x, 0)

    async def bystander():
        await lab.add(y, 1)

    with sched.capture() as graph:
        captured = lab.add(x, 1)
        for call in (
            lambda: sched.to_host(x),
            lambda: sched.to_device(np.zeros(1)),
            lambda: sched.record(0),
            lambda: sched.replay(graph),
            lambda: sched.capture().__enter__(),
        ):
            with pytest.raises(RuntimeError, match="cannot be captured"):
                call()
        with pytest.raises(RuntimeError, match="captured, not run"):
            await captured
        with pytest.raises(ValueError, match="not of this capture"):
            lab.add(x, 1, after=outside)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(bystander)
    assert (await lab.values(x), await lab.values(y)) == ([0] * 4, [1] * 4)
    with pytest.raises(KeyError), sched.capture() as broken:
        raise KeyError
    with pytest.raises(ValueError, match="exception"):
        sched.replay(broken)
    assert isinstance(graph, ss.Graph)


@pytest.mark.one_loop
async def test_to_dot_shows_tasks_streams_and_edges(lab, sched):
    a, b, c = [await lab.ints() for _ in range(3)]
    with sched.capture() as graph:
        lab.add(a, 1, name='say "a"\\\n')
        lab.add(b, 1)
        join = lab.mix(a, b, b)
        lab.add(c, 1, after=join)
    dot = graph.to_dot()
    assert r'[label="say \"a\"\\ "]' in dot
    assert dot.count("subgraph") == 2
    assert (dot.count("->"), dot.count("dashed")) == (3, 1)


async def test_tasks_captured_on_one_stream_run_in_order(lab, sched):
    x, y, flags = await lab.ints(), await lab.ints(), await sched.pinned(4, "int32")
    gate, flags[:] = lab.gate(), 0
    with sched.capture() as graph, sched.on(sched.streams[0]):
        gate.hold(x)
        sched.copy(flags, y)
    assert "t0 -> t1" in graph.to_dot()
    sched.fill(y, 5)
    replay = sched.replay(graph)
    await anyio.sleep(0.02)  # There is no event for nothing happening.
    assert not flags.any()
    gate.open()
    await replay
    assert flags.tolist() == [5] * 4


async def test_a_graph_of_many_writers_and_readers_has_few_edges(lab, sched):
    rows, totals = await lab.ints(0, (60, 4)), await lab.ints(0, (60, 60, 4))
    with sched.capture() as graph:
        for row in range(60):
            sched.fill(rows[row], row + 1)
        for row in range(60):
            sched.copy(totals[row], rows)
    assert graph.to_dot().count("->") < 300
    await sched.replay(graph)
    assert (await sched.to_host(totals) == np.arange(1, 61)[:, None]).all()
