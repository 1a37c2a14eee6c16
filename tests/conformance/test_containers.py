"""Containers in and out, keywords and context variables."""

import contextvars
import dataclasses
import threading
from collections import OrderedDict

import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@dataclasses.dataclass(frozen=True)
class Sample:
    x: object
    rest: object


async def test_a_container_keeps_its_shape_there_and_back(lab):
    same, words = np.int32([1, 2]), np.array(["a"])
    given = Sample(same, OrderedDict(id="a", more=[same, (np.full((2, 3), 2).T,)], w=words))
    there = lab.sched.to_device(given)
    same[:] = 0
    assert there.x is there.rest["more"][0]
    assert there.rest["w"] is words
    lab.add(there.x, 1)
    before = lab.sched.statistics().submitted
    back = await lab.sched.to_host(there)
    assert lab.sched.statistics().submitted == before + 1
    assert (type(back.rest), back.rest["id"], back.x.tolist()) == (OrderedDict, "a", [2, 3])
    assert back.rest["more"][1][0].tolist() == [[2, 2]] * 3


@pytest.mark.on("sim")
async def test_a_list_stays_one_array_and_an_error_names_the_leaf(sched):
    assert sched.to_device([[1, 2], [3, 4]]).shape == (2, 2)
    before = sched.statistics().submitted
    with pytest.raises(TypeError, match=r'batch\["mask"\]\[1\] would lose its mask'):
        sched.to_device({"mask": [np.ones(1), np.ma.ones(1)]})
    assert sched.statistics().submitted == before


async def test_a_functions_result_is_downloaded_before_later_tasks_change_it(lab):
    sched, x, go = lab.sched, await lab.ints(1), threading.Event()
    task = sched.run_on_host(lambda x: go.wait() and {"head": x[:2], "n": 3}, ss.read(x))
    result = sched.to_host(task)
    lab.add(x, 5)
    go.set()
    found = await result
    assert (found["head"].tolist(), found["n"], await lab.values(x)) == ([1, 1], 3, [6] * 4)
    assert (await sched.to_host(task))["head"].tolist() == [6, 6]


@pytest.mark.on("cpu", "sim")
async def test_the_download_of_a_failed_function_fails_with_its_cause(sched):
    with pytest.raises(ss.DependencyError) as caught:
        await sched.to_host(sched.run_on_host(int, "x"))
    assert isinstance(caught.value.__cause__, ValueError)


async def test_keywords_are_tracked(lab):
    x, host, gate = await lab.ints(), np.zeros(4, "int32"), lab.gate()
    gate.hold(x)
    lab.sched.copy(host, x)
    task = lab.sched.run_on_host(lambda *, a, k: a[0] * k, kwargs={"a": ss.read(host), "k": 7})
    gate.open()
    assert await task == 7
    with pytest.raises(TypeError, match="a keyword is a string"):
        lab.sched.run_on_stream(print, kwargs={1: 2})


@pytest.mark.on("cpu")
async def test_a_function_runs_in_a_copy_of_its_submitters_context(sched):
    request = contextvars.ContextVar("request")
    request.set("first")
    tasks = sched.run_on_host(request.get), sched.run_on_stream(lambda _: request.get())
    request.set("second")
    await sched.run_on_host(request.set, "third")
    assert [await task for task in tasks] + [request.get()] == ["first", "first", "second"]


async def test_a_deep_pipeline_moves_every_array_of_a_source_that_refills(lab):
    def batches():
        x = np.empty(3, "int32")
        for number in range(5):
            x[:] = number
            yield {"x": [x], "id": number}

    def step(batch):
        lab.add(batch["x"][0], 10)
        return Sample(batch["x"][0], {"id": batch["id"]})

    async with lab.sched.pipeline(step, batches(), deep=True) as results:
        found = [(one.x.tolist(), one.rest["id"]) async for one in results]
    assert found == [([10 + number] * 3, number) for number in range(5)]


@pytest.mark.on("cuda", "hip")
async def test_memory_that_another_library_pinned_is_not_staged(rig, lab):
    async with ss.Scheduler(rig.devices[:1]) as other:
        theirs = await other.pinned(3 << 20, "int32")
    theirs[:] = 7
    x = lab.sched.empty(theirs.shape, "int32")
    before = lab.sched.statistics().event_records
    await lab.sched.copy(x, theirs)
    assert lab.sched.statistics().event_records == before + 1
    assert await lab.values(x[-1:]) == [7]
