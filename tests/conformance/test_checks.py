"""`check=True`."""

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
