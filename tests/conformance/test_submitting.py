"""One way in: no cliffs beside the plainest call, and nothing half done."""

import gc
import sys
import threading
from functools import partial

import anyio
import ml_dtypes
import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


def python_calls(call):
    """Return the Python functions that a repeat of a call runs, but for itself."""
    names = []
    for _ in range(3):
        call()
    gc.disable()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return names[1:]


@pytest.mark.on("cpu", "cuda", "hip", "gpu")
@pytest.mark.parametrize("beside_a_mirror", [False, True])
async def test_a_hot_call_runs_no_python(lab, sched, beside_a_mirror):
    x, y, add = await lab.ints(), await lab.ints(), lab.module["add"]
    pinned, host = await sched.pinned(4, "int32"), np.ones(4, "int32")
    value = ss.Parameter(1)
    with sched.capture() as graph:
        lab.add(x, value)
    if beside_a_mirror:
        mirror = sched.mirror(np.zeros(4, "int32"))
        await lab.add(mirror, 1)
    sizes = {"grid": 1, "block": 4}
    calls = {
        "launch": lambda: sched.launch(add, x, 1, 4, **sizes),
        "slices": lambda: sched.launch(add, x[1:], np.int32(1), 3, grid=(1, 1), block=4, name="a"),
        "uses": lambda: sched.launch(add, x, 1, 4, **sizes, uses=[ss.read(y), pinned]),
        "upload": lambda: sched.copy(x, pinned),
        "transfer": lambda: sched.copy(x, y),
        "empty": lambda: sched.empty(4, "int32"),
        "to_device": lambda: sched.to_device(host),
        "to_device of a dict": lambda: sched.to_device({"x": host, "n": 1}),
        "to_host": lambda: sched.to_host(x),
        "to_host of a dict": lambda: sched.to_host({"x": x, "y": y}),
    }
    if lab.rig.name != "hip":  # It plans a replay with new values as it does on the CPU device.
        calls["replay"] = lambda: sched.replay(graph, {value: 2})
    for dtype in (
        "?",
        "i1",
        "f2",
        "f4",
        "f8",
        "i8",
        "c8",
        "c16",
        ml_dtypes.bfloat16,
        "S5",
        "m8[s]",
    ):
        array, cell = sched.empty(300, dtype), b"a" if dtype == "S5" else 1
        calls[f"fill {dtype}"] = lambda array=array, cell=cell: sched.fill(array, cell)
    assert {name: found for name, call in calls.items() if (found := python_calls(call))} == {}
    assert python_calls(lambda: sched.copy(x[::2], y[::2]))


@pytest.mark.parametrize("count", [1, 3, 700, 5000])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f8", 0.1), ("i8", -(1 << 40)), ("c8", 1 - 2j), ("c16", 3), ("f2", 65504), ("?", 1),
        (ml_dtypes.bfloat16, -1.5), (ml_dtypes.float8_e4m3fn, 448.0), ("S3", b"abc"), (">f4", 0.5),
    ],
)  # fmt: skip
async def test_a_fill_of_any_dtype_sets_its_elements_and_no_others(sched, dtype, value, count):
    x, expected = sched.zeros(count + 2, dtype), np.zeros(count + 2, dtype)
    sched.fill(x[1:-1], value)
    expected[1:-1] = value
    assert (await sched.to_host(x)).tobytes() == expected.tobytes()


class Boastful(np.ndarray):
    shape = property(lambda self: (1 << 26,))
    strides = property(lambda self: (64,))
    nbytes = property(lambda self: 1 << 28)


async def test_an_array_is_what_it_is_and_not_what_its_class_says(lab, sched):
    whole = np.zeros(8, "int32")
    host = whole[:4].view(Boastful)
    await sched.fill(host, 1)
    x = sched.to_device(host)
    sched.copy(host, sched.to_device({"x": host})["x"])
    assert await lab.values(x) == await lab.values(sched.mirror(host)) == [1] * 4
    if lab.rig.name == "cpu":
        await sched.fill(sched.wrap(host), 1)
    assert whole.tolist() == [1] * 4 + [0] * 4


async def test_a_grid_of_very_many_sizes_is_refused_without_reading_them(lab):
    with pytest.raises(ValueError, match="one to three dimensions"):
        grid = np.broadcast_to(1, 1 << 40)
        lab.sched.launch(lab.module["add"], await lab.ints(), 1, 4, grid=grid, block=4)


@pytest.mark.on("cpu", "cuda")
async def test_threads_at_the_memory_limit_each_follow_their_blocks_last_owner(rig):
    tasks, go, interval = [], threading.Event(), sys.getswitchinterval()
    async with ss.Scheduler(rig.devices[0], memory_limit=3 * 1024) as sched:
        own, gate = sched.empty(1024, "uint8"), sched.run_on_host(go.wait)
        for x in [sched.empty(1024, "uint8") for _ in range(2)]:
            sched.fill(x, 0, after=gate)
        del x

        def allocate():
            for _ in range(3000):
                tasks.append(sched.fill(sched.empty(1024, "uint8"), 1))

        def keep_the_engine_busy():
            for _ in range(1000):
                ss.block(sched.fill(own, 1))

        sys.setswitchinterval(1e-5)
        try:
            async with anyio.create_task_group() as threads:
                for work in (allocate, keep_the_engine_busy) * 2:
                    threads.start_soon(anyio.to_thread.run_sync, work)
            assert not any(task.done() for task in tasks)
        finally:
            sys.setswitchinterval(interval)
            go.set()


@pytest.mark.on("cpu")
@pytest.mark.parametrize("scope", ["group", "on", "priority"])
@pytest.mark.parametrize("closer", ["another task", "a later block"])
async def test_a_generators_scope_ends_wherever_that_is_closed(lab, sched, scope, closer):
    arguments = {"group": (), "on": (sched.streams[1],), "priority": ("low",)}[scope]
    x, go = await lab.ints(), threading.Event()

    async def tokens():
        with getattr(sched, scope)(*arguments):
            yield

    await anext(generator := tokens())
    held = sched.fill(x, 1, after=sched.run_on_host(go.wait))
    if closer == "another task":
        async with anyio.create_task_group() as group:
            group.start_soon(generator.aclose)
    else:
        with sched.priority("high"):
            await generator.aclose()
    go.set()
    await held
    sched.trace.start()
    await sched.fill(x, 2)
    assert (sched.current_stream, sched.trace.spans[-1].priority) == (None, "normal")


@pytest.mark.on("cpu", "sim")
async def test_waiters_for_capacity_pass_by_priority_and_none_starves(rig):
    order, go = [], threading.Event()
    async with rig.open(max_pending=2) as lab, anyio.create_task_group() as group:

        async def wait(level):
            with lab.sched.priority(level):
                await lab.sched.wait_for_capacity()
            order.append(level)

        lab.sched.run_on_host(go.wait)
        for level in ["low"] * 50 + ["high"] * 100:
            group.start_soon(partial(wait, level))
        await anyio.wait_all_tasks_blocked()
        go.set()
    assert order[:8] == ["high"] * 8
    assert 1 <= order[:100].count("low") <= 10
