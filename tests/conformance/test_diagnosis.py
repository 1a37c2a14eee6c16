"""Finding out why a task has not ended."""

import re
import threading

import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


async def test_an_explanation_leads_over_the_shared_bytes_to_the_root(lab):
    sched, x, y, go = lab.sched, await lab.ints(0, 8), await lab.ints(), threading.Event()
    root = sched.run_on_host(lambda _: go.wait(), x[2:6], name="root")
    middle = lab.assign(y, x[4:], name="middle")
    last = sched.to_host(y, name="last")
    text, pending = last.explain(), sched.pending()
    go.set()
    assert pending == [root, middle, last]
    assert re.findall(r"^'(\w+)'", text, re.M) == ["last", "middle", "root"]
    assert "which writes bytes 16 to 24 of the array" in text
    assert text.endswith("is running on a worker")
    await last
    assert last.explain().endswith("is done")
    assert sched.pending() == []


async def test_work_on_a_stream_is_explained_too(lab):
    x = await lab.ints()
    lab.gate().hold(x, name="gate")
    text = lab.add(x, 1).explain()
    assert "is queued on stream" in text
    assert re.search(r"'gate' \(#\d+\) is running on stream", text)


@pytest.mark.on("sim")
async def test_a_long_chain_is_cut_short_in_the_middle(lab):
    x = await lab.ints()
    lab.gate().hold(x, name="gate")
    lines = [lab.add(x, 1) for _ in range(3000)][-1].explain().splitlines()
    assert len(lines) < 50
    assert lines[-1].startswith("'gate'")


@pytest.mark.on("cpu")
async def test_an_exception_is_given_without_waiting_and_counts_as_seen(sched):
    go = threading.Event()
    task = sched.run_on_host(int, "x", after=sched.run_on_host(go.wait))
    assert task.exception() is None
    go.set()
    await until(task.done)
    assert isinstance(task.exception(), ValueError)
    assert "has failed" in task.explain()
    await sched.join()


@pytest.mark.on("cpu", "cuda")
async def test_each_stall_is_logged_once(rig, caplog):
    async with rig.open(stall_warning=0.02) as lab:
        x = await lab.ints()
        for name in ("first", "second"):
            gate = lab.gate()
            task = gate.hold(x, name=name)
            await until(lambda name=name: name in caplog.text)
            gate.open()
            await task
    assert [caplog.text.count(f"'{name}'") for name in ("first", "second")] == [1, 1]
    with pytest.raises(ValueError, match="stall_warning"):
        ss.Scheduler("cpu", stall_warning=0)
