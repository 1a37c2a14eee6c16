"""Cases that random programs reach too seldom to be relied on."""

import threading

import numpy as np
import pytest

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@pytest.mark.parametrize(("dst", "src"), [(np.s_[::2], np.s_[1:11]), (np.s_[5:15], np.s_[::2])])
async def test_a_copy_between_overlapping_views_of_unequal_steps_reads_the_old_bytes(lab, dst, src):
    host, expected = np.arange(20, dtype="int32"), np.arange(20, dtype="int32")
    expected[dst] = expected[src].copy()
    device = lab.sched.to_device(host)
    lab.sched.copy(device[dst], device[src])
    await lab.sched.copy(host[dst], host[src])
    assert host.tolist() == await lab.values(device) == expected.tolist()


async def test_an_overlapping_copy_needs_no_spare_device_memory(rig):
    async with rig.open(memory_limit=256) as lab:
        x = lab.sched.to_device(np.arange(64, dtype="int32"))
        lab.sched.copy(x[1:], x[:-1])
        assert await lab.values(x) == [0, *range(63)]


async def test_a_captured_launch_of_no_blocks_still_orders_its_neighbours(lab, sched):
    x, y = await lab.ints(), await lab.ints()
    with sched.capture() as graph:
        sched.fill(x, 4)
        sched.launch(lab.module["add"], x, 1, 4, grid=0, block=4)
        lab.assign(y, x)
    sched.replay(graph)
    assert await lab.values(y) == [4] * 4


async def test_a_withdrawn_writer_spoils_a_snapshot_rather_than_forbidding_it(sched):
    host, gate = np.zeros(4, "int32"), threading.Event()
    try:
        writer = sched.fill(host, 1, after=sched.run_on_host(gate.wait))
        assert writer.cancel()
        download = sched.to_host(sched.to_device(host))
    finally:
        gate.set()
    with pytest.raises(ss.TaskCancelledError):
        await download


@pytest.mark.on("cuda", "hip")
async def test_a_refusal_early_in_a_long_copy_comes_out_as_itself(rig, sched):
    # Reversed rows take a command each, so that several nodes follow the one that is refused.
    wide, other = sched.empty((1500, 4096), "uint8"), sched.zeros((1500, 4096), "uint8")
    await sched.join()
    rig.driver.fail_call(name={"cuda": "cuMemcpyAsync", "hip": "hipMemcpyAsync"}[rig.name])
    with pytest.raises(ss.DeviceError, match="999"):
        await sched.copy(wide[::-1], other)
