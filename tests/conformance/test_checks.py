"""`check=True`."""

import anyio
import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@pytest.fixture
async def lab(anyio_backend, rig):
    async with rig.open(check=True) as lab:
        yield lab
    lab.__dict__.clear()


async def test_an_honest_program_passes(lab, sched):
    x, host = await lab.ints(1, 8), np.zeros(8, "int32")
    lab.add(x[:4], 1)
    lab.add(x[4:], 2)
    lab.mix(x, x, x)
    sched.copy(host, x)
    sched.run_on_host(lambda array: array.sort(), host)
    assert await sched.run_on_host(np.max, ss.read(host)) == 46


async def test_writing_what_was_declared_read_only_is_caught(lab, sched):
    x, host = await lab.ints(), np.zeros(4)
    with pytest.raises(ss.HazardError, match=r"argument 1 .* read-only"):
        await sched.launch(lab.module["add"], ss.read(x), 1, 4, grid=1, block=4)
    with pytest.raises(ss.HazardError, match="read-only"):
        await sched.run_on_host(lambda array: array.fill(1), ss.read(host))


@pytest.mark.parametrize("size", [4, 64, 8])
@pytest.mark.needs("raw_pointers")
async def test_writing_just_past_the_end_is_caught(lab, sched, size):
    x = await lab.ints(1, size)
    part = x[:4] if size == 8 else x
    zeros = await lab.ints(0, 128)
    with pytest.raises(ss.HazardError, match="past the end of argument 1"):
        await sched.launch(lab.module["assign"], part, zeros, part.size + 1, grid=1, block=128)


@pytest.mark.parametrize("upload", [True, False])
async def test_changing_a_borrowed_host_array_is_caught(lab, sched, upload):
    x, host, gate = await lab.ints(), np.zeros(4, "int32"), lab.gate()
    gate.hold(x)
    copy = sched.copy(x, host) if upload else sched.copy(host, x)
    host[1] = 5
    gate.open()
    with pytest.raises(ss.HazardError, match="borrowed"):
        await copy


@pytest.mark.needs("raw_pointers")
async def test_a_hazard_fails_the_tasks_that_depend_on_it(lab, sched):
    x, y, zeros, calls = await lab.ints(1), await lab.ints(), await lab.ints(0, 128), []
    culprit = sched.launch(lab.module["assign"], x, zeros, 5, grid=1, block=128)
    lab.assign(y, x)
    for task in (
        sched.to_host(y),
        sched.run_on_host(calls.append, y),
        lab.add(zeros, 0, after=culprit),
    ):
        with pytest.raises(ss.DependencyError):
            await task
    with pytest.raises(ss.HazardError):
        await culprit
    assert calls == []
    sched.fill(y, 3)
    assert await lab.values(y) == [3] * 4


@pytest.mark.needs("cuda_source")
async def test_a_global_that_is_named_late_follows_a_checked_launch(lab, sched):
    source = "__device__ int total;\n__global__ void bump(int* x) { total = 41 + x[0]; }"
    module, x, gate = await sched.compile_module(source, ["bump"]), await lab.ints(), lab.gate()
    gate.hold(x)
    sched.launch(module["bump"], x, grid=1, block=1)
    download = sched.to_host(module.symbol("total", "int32"))
    gate.open()
    assert (await download).tolist() == [42]


@pytest.mark.on("cuda", "hip", "sim", "gpu")
async def test_checked_tasks_are_handed_off_and_exported_while_the_device_is_held(rig, lab, sched):
    x, y, gate = await lab.ints(), await lab.ints(), lab.gate()
    gate.hold(x)
    task = lab.assign(y, x)
    with anyio.fail_after(4):
        await task.handoff(sched.streams[-1])
    if rig.sim is None:
        assert y.__cuda_array_interface__["stream"] is not None
        y.__dlpack__(stream=sched.streams[-1].handle)
    assert not task.done()
    gate.open()
    assert await lab.values(y) == [1, 0, 0, 0]
