"""Random programs on overlapping views equal serial NumPy."""

import random

import pytest

import streamsched as ss
from tests.cuts import cut_waits

from .memory import LARGE, MEDIUM, SMALL
from .program import ARRAYS_A_DEVICE, Program

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


def without(*names):
    class Narrower(Program):
        RULES = tuple(rule for rule in Program.RULES if rule[0] not in names)

    return Narrower


async def run(lab, seeds, nbytes=SMALL, steps=50, kind=Program):
    for seed in seeds:
        try:
            await kind(lab, nbytes).run(random.Random(seed), steps)
        except Exception as error:
            error.add_note(f"In the program with seed {seed}.")
            raise


@pytest.mark.parametrize("streams", [None, 1])
async def test_random_programs_equal_serial_numpy(rig, streams):
    async with rig.open(streams=streams) as lab:
        await run(lab, range(12) if streams is None else range(12, 16))


async def test_so_do_those_whose_copies_take_many_commands(lab):
    await run(lab, range(20, 23), MEDIUM, 40)


@pytest.mark.on("cpu", "sim", "cuda", "gpu")
async def test_so_do_those_whose_copies_are_staged_in_chunks(lab):
    await run(lab, [30], LARGE, 12, without("pipeline", "replace"))


@pytest.mark.needs("two_devices")
async def test_so_do_those_on_two_devices(rig):
    async with rig.open(devices=2) as lab:
        await run(lab, range(40, 46))
        await run(lab, [46], MEDIUM)


@pytest.mark.on("sim", "cuda", "hip")
async def test_so_do_those_on_two_devices_with_no_peer_access(rig):
    if rig.sim is None:
        rig.driver.set(peer_access=0)
    else:
        rig.sim._platform.peer_access = False
    async with rig.open(devices=2) as lab:
        await run(lab, range(50, 56))
        await run(lab, [56], MEDIUM)


async def test_so_do_those_with_no_memory_to_spare(rig):
    async with rig.open(memory_limit=ARRAYS_A_DEVICE * SMALL) as lab:
        await run(lab, range(60, 64), kind=without("pipeline"))
        assert lab.sched.memory_statistics().peak == ARRAYS_A_DEVICE * SMALL


async def test_checking_raises_no_false_alarm(rig):
    async with rig.open(check=True) as lab:
        await run(lab, range(70, 76))


@pytest.mark.on("sim", "cuda", "hip")
async def test_a_back_end_that_drops_its_waits_is_caught(rig, monkeypatch):
    cut_waits(monkeypatch, rig.name)
    # The scheduler takes tasks for ended too soon, so nothing may be freed while they run.
    kind = without("replace", "pipeline", "capture", "replay", "replay_with_values")
    caught = AssertionError, ss.HazardError, ss.DependencyError
    with pytest.raises(caught, match=r"wrong bytes|no event orders"):
        async with rig.open() as lab:
            try:
                await run(lab, range(50), kind=kind)
            finally:
                if rig.driver is not None:
                    rig.driver.drain()
    if rig.driver is not None:
        rig.driver.take_breaches()
