"""Who goes first, when not all can."""

import json
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched._memory import pacing
from streamsched.testing import CostModel, Simulator
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

WORK = "__global__ void work(double seconds) {}"
COST = CostModel(kernel_duration=lambda name, grid, block, arguments: arguments[0])


@pytest.fixture
async def timed():
    """A scheduler on the virtual clock, and a function that launches a kernel of some seconds."""
    sim = Simulator(cost=COST)
    async with ss.Scheduler(sim, streams=2, trace=True) as sched:
        kernel = await sched.compile(WORK, "work")

        def work(seconds, name, level="normal", after=None):
            with sched.priority(level):
                return sched.launch(kernel, seconds, grid=1, block=1, name=name, after=after)

        yield sim, sched, work


def started(sched):
    return [span.name for span in sched.trace.spans]


@pytest.mark.needs("independent_streams")
@pytest.mark.parametrize("streams", [1, None])
async def test_a_high_request_passes_work_that_fills_every_stream(rig, streams):
    async with rig.open(streams=streams) as lab:
        sched, gate = lab.sched, lab.gate()
        for array in [await lab.ints() for _ in range(6)]:
            gate.hold(array)
        with sched.priority("high"):
            x = sched.to_device(np.int32([1, 2]))
            lab.add(x, 1)
            assert await lab.values(x) == [2, 3]
        assert len(sched.pending()) == 6


async def test_held_tasks_start_by_priority_and_then_in_order(timed):
    sim, sched, work = timed
    with sim.hold():
        work(1.0, "first"), work(9.0, "second"), work(9.0, "urgent", "high")
        for name in ("low", "normal 1", "high", "normal 2"):
            work(1.0, name, name.split()[0])
    await sched.join()
    assert started(sched)[3:] == ["high", "normal 1", "normal 2", "low"]


async def test_what_a_task_needs_inherits_its_priority(timed, tmp_path):
    sim, sched, work = timed
    with sim.hold():
        bulk = [work(1.0, "bulk") for _ in range(8)]
        root = work(0.01, "root", "low")
        middle = work(0.01, "middle", "low", after=root)
        assert "low priority" in middle.explain()
        work(0.01, "request", "high", after=middle)
        assert "high priority" in middle.explain()
        assert "priority" not in bulk[-1].explain()
    await sched.join()
    spans = {span.name: span for span in sched.trace.spans}
    assert spans["root"].end <= spans["middle"].start < spans["request"].end < 0.1
    assert [spans[name].priority for name in ("bulk", "root")] == ["normal", "high"]
    sched.trace.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("args") == {"priority": "high"} for event in events) == 3
    assert "(high priority)" in sched.trace._repr_svg_()


async def test_waiting_for_low_work_or_dropping_its_array_does_not_hurry_it(lab, sched):
    release = threading.Event()
    with sched.priority("low"), sched.group() as group:
        x = sched.empty(4, "int32")
        task = sched.fill(x, 1, after=sched.run_on_host(release.wait, 60))
        sched.run_on_host(int, after=group._members.futures()[-1])
    del x
    sched.memory_statistics()
    with anyio.move_on_after(0.01):
        await group
    assert "low priority" in task.explain()
    release.set()


async def test_low_work_is_not_starved(timed):
    sim, sched, work = timed
    with sim.hold():
        work(1.0, "bulk"), work(1.0, "bulk"), work(1.0, "low", "low")
        for _ in range(60):
            work(1.0, "bulk")
    await sched.join()
    assert 4 < started(sched).index("low") < 30


async def test_low_chains_leave_a_stream_to_a_latecomer(timed):
    sim, sched, work = timed
    with sim.hold():
        for _ in range(2):
            last = None
            for _ in range(50):
                last = work(0.01, "chain", "low", after=last)
        work(0.01, "late")
    await sched.join()
    assert started(sched).index("late") <= 5
    assert sim.now < 0.53


async def test_a_high_task_that_waits_for_bulk_work_holds_up_no_other(timed):
    sim, sched, work = timed
    with sim.hold():
        slow = [work(1.0, "bulk") for _ in range(2)]
        work(0.01, "stuck", "high", after=slow[0])
        work(0.01, "free", "high")
    await sched.join()
    assert next(span.end for span in sched.trace.spans if span.name == "free") < 0.1


async def test_strangers_queue_behind_short_kernels_and_not_behind_long_ones(timed):
    sim, sched, work = timed
    with sim.hold():
        for _ in range(100):
            work(20e-6, "short")
    await sched.join()
    assert sim.now < 1.1 * 50 * 20e-6
    with sim.hold():
        work(1.0, "long")
        for _ in range(100):
            work(20e-6, "after")
    await sched.join()
    assert max(span.end for span in sched.trace.spans if span.name == "after") < 0.01


async def test_a_kernel_that_has_once_run_long_is_not_taken_for_short():
    lengths = iter([20e-6] * 50 + [0.1] + [20e-6] * 99 + [0.1] + [20e-6] * 50)
    sim = Simulator(cost=CostModel(kernel_duration=lambda *_: next(lengths)))
    async with ss.Scheduler(sim, streams=2, trace=True) as sched:
        kernel = await sched.compile(WORK, "work")
        for count in (150, 51):
            start = sim.now
            with sim.hold():
                for _ in range(count):
                    sched.launch(kernel, 0.0, grid=1, block=1)
            await sched.join()
    assert sum(span.end > start + 0.05 for span in sched.trace.spans) == 1


@pytest.mark.parametrize("key", [np.s_[:], np.s_[:, 1:], np.s_[::2, ::3]], ids=str)
async def test_a_low_copy_in_pieces_moves_every_byte(lab, sched, monkeypatch, key):
    monkeypatch.setattr(pacing, "PIECE", 200)
    source, result = [await sched.pinned((9, 70), "int32") for _ in range(2)]
    source[:], result[:] = np.arange(630).reshape(9, 70), -1
    x = sched.zeros(source.shape, "int32")
    before = sched.statistics().event_records
    with sched.priority("low"):
        sched.copy([x[key]], [source[key]])
        lab.add(x, 1)
        await sched.copy([result[key]], [x[key]])
    expected = np.full(source.shape, -1)
    expected[key] = source[key] + 1
    assert (result == expected).all()
    assert sched.statistics().event_records > before + 4


async def test_a_small_upload_passes_a_large_low_one():
    sim = Simulator(cost=CostModel())
    async with ss.Scheduler(sim, trace=True) as sched:
        host = await sched.pinned(64 << 20, "u1")
        large, small = sched.empty(host.shape, "u1"), sched.empty(4096, "u1")
        with sim.hold():
            with sched.priority("low"):
                sched.copy(large, host, name="large")
            sched.copy(small, host[:4096], name="small")
    assert started(sched) == ["large"] * 2 + ["small"] + ["large"] * 6


@pytest.mark.on("cuda", "hip")
async def test_the_driver_starts_a_high_kernel_before_others_that_wait(lab, sched):
    lab.rig.driver.set(kernel_slots=1)
    x, y, z = [await lab.ints() for _ in range(3)]
    first, second = lab.gate(), lab.gate()
    first.hold(x)
    await anyio.sleep(0.01)  # There is no event for a kernel's start.
    second.hold(y)
    with sched.priority("high"):
        urgent = lab.add(z, 1)
    first.open()
    await until(urgent.done)
    assert len(sched.pending()) == 1


@pytest.mark.parametrize("streams", [1, 12])
async def test_the_streams_change_only_once_high_priority_is_asked_for(rig, streams):
    async with ss.Scheduler(rig.devices, streams=streams) as sched:
        with sched.priority("low"):
            assert "priority" not in {stream.kind for stream in sched.streams}
        with sched.priority("high"):
            own = [stream.device for stream in sched.streams if stream.kind == "priority"]
        assert own == sched.devices
        assert [stream.id for stream in sched.streams] == list(range(len(sched.streams)))


async def test_a_priority_is_one_of_three_and_is_scoped_to_its_async_task(timed):
    _, sched, _ = timed
    for wrong, error in (("urgent", ValueError), (1, TypeError), (["high"], TypeError)):
        with pytest.raises(error, match='"high", "normal" or "low"'), sched.priority(wrong):
            pass
    inside = anyio.Event()

    async def bystander():
        await inside.wait()
        await sched.run_on_host(int, name="other")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bystander)
        with sched.priority("high"), sched.on(sched.devices[0]):
            inside.set()
            await sched.run_on_host(int, name="own")
    assert {span.name: span.priority for span in sched.trace.spans} == {
        "own": "high",
        "other": "normal",
    }
