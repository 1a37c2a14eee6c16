"""Backpressure when memory is short, and input that is far too large."""

import itertools
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.rig import FUNCTION_CALLS

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

MIB = 1 << 20


@pytest.mark.parametrize("call", FUNCTION_CALLS)
async def test_capacity_counts_the_temporaries_that_functions_keep(rig, call):
    async with rig.open(memory_limit=16 * MIB) as lab:
        sched, gate = lab.sched, lab.gate()
        weights = sched.empty(6 * MIB, "uint8")
        slow, count = gate.hold(await lab.ints()), 0

        async def submit():
            nonlocal count
            for _ in range(40):
                await sched.wait_for_capacity()
                run = getattr(sched, call)
                run(lambda *_: None, ss.read(weights), sched.empty(MIB, "uint8"), after=slow)
                count += 1

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(submit)
            await anyio.wait_all_tasks_blocked()
            assert 3 <= count < 10
            gate.open()
        assert count == 40


@pytest.mark.on("cuda", "hip")
async def test_waiting_for_an_allocation_outlasts_a_free_that_waits_for_the_device(rig):
    rig.driver.set(memory_size=64 * MIB)
    async with rig.open() as lab:
        sched, gate, big = lab.sched, lab.gate(), lab.sched.empty(32 * MIB, "uint8")
        gate.hold(await lab.ints())
        del big
        with pytest.raises(ss.OutOfMemoryError, match="wait_for_capacity"):
            sched.empty(48 * MIB, "uint8")
        with anyio.move_on_after(0.15) as scope:
            await sched.wait_for_capacity(nbytes=48 * MIB)
        assert scope.cancelled_caught
        gate.open()
        await sched.wait_for_capacity(nbytes=48 * MIB)
        assert sched.empty(48 * MIB, "uint8").nbytes == 48 * MIB


async def test_it_waits_for_tasks_to_let_go_and_raises_once_none_is_left(rig):
    async with rig.open(memory_limit=8 * MIB) as lab:
        sched, release = lab.sched, threading.Event()
        sched.run_on_host(lambda _: release.wait(60), sched.empty(6 * MIB, "uint8"))
        with pytest.raises(ss.OutOfMemoryError, match="memory_limit"):
            await sched.wait_for_capacity(nbytes=9 * MIB)
        with anyio.move_on_after(0.1) as scope:
            await sched.wait_for_capacity(nbytes=6 * MIB)
        release.set()
        assert scope.cancelled_caught
        await sched.wait_for_capacity(nbytes=6 * MIB)
        kept = sched.empty(6 * MIB, "uint8")
        with pytest.raises(ss.OutOfMemoryError, match=f"{kept.nbytes} bytes are in use"):
            await sched.wait_for_capacity(nbytes=6 * MIB)
        with pytest.raises(ValueError, match="nbytes"):
            await sched.wait_for_capacity(nbytes=-1)


def nested(depth, core, width=1):
    for _ in range(depth):
        core = [core] * width
    return core


@pytest.mark.on("cpu")
async def test_too_many_dimensions_streams_or_items_are_refused_by_their_limits(sched):
    x, loop = sched.empty(1, "int32"), []
    loop += [loop, loop]
    for call, words in [
        (lambda: sched.empty((1,) * 1_000_000, "int32"), "64 dimensions"),
        (lambda: sched.zeros([2] * 1_000_000, "int32"), "64 dimensions"),
        (lambda: sched.empty(itertools.repeat(1), "int32"), "64 dimensions"),
        (lambda: x.reshape((1,) * 65), "64 dimensions"),
        (lambda: x[(None,) * 1_000_000], "64 dimensions"),
        (lambda: sched.to_device(nested(400, 1)), "64 dimensions"),
        (lambda: sched.to_device(nested(40, 1, 2)), "limit of 268,435,456"),
        (lambda: sched.to_device(loop), "limit of"),
        (lambda: sched.fill(x, nested(40, 1, 2)), "cannot hold"),
        (lambda: ss.Scheduler("cpu", streams=10**9), "limit of 1,024"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            call()


@pytest.mark.needs("cuda_source")
async def test_so_is_too_much_source(sched, tmp_path):
    path = tmp_path / "huge.cu"
    with path.open("wb") as file:
        file.truncate(100_000_000)
    for source in (" " * 100_000_000, path):
        with pytest.raises(ss.CompileError, match="limit of 32 MiB"):
            await sched.compile(source, "k")


@pytest.mark.on("cpu")
async def test_deep_shared_and_endless_containers_end(sched):
    def bottom(value):
        while isinstance(value, list):
            value = value[0]
        return value

    host = np.zeros(1)
    for shape in ((400, 1), (20_000, 1), (40, 2)):
        assert await sched.run_on_host(bottom, nested(shape[0], ss.read(host), shape[1])) is host

    class Endless(dict):
        def items(self):
            return [("more", Endless())]

    with pytest.raises(ValueError, match="limit of 100,000 levels"):
        sched.run_on_host(print, Endless())

    def step(x):
        loop = [nested(40, x, 2)]
        loop.append(loop)
        return loop

    async with sched.pipeline(step, [np.int32([7])]) as results:
        (result,) = [result async for result in results]
    assert result[1] is result
    assert bottom(result).tolist() == [7]
