"""Memory outlives its tasks, and is then let go."""

import gc
import weakref

import numpy as np
import pytest

import streamsched as ss

pytestmark = pytest.mark.anyio

MIB = 1 << 20


async def test_dropped_arrays_outlive_their_tasks(lab, sched):
    out, gate = await lab.ints(0, 1000), lab.gate()
    x = await lab.ints(7, 1000)
    held = sched.memory_statistics().allocated
    gate.hold(x)
    lab.assign(out, x)
    del x
    gc.collect()
    assert sched.memory_statistics().allocated == held
    sched.fill(sched.empty(1000, "int32"), -1)
    gate.open()
    assert await lab.values(out) == [8] + [7] * 999
    await sched.join()
    assert sched.memory_statistics().allocated == held // 2


async def test_a_borrowed_host_array_lives_until_its_task_ends_and_no_longer(lab, sched):
    x, gate = await lab.ints(), lab.gate()
    gate.hold(x)
    host = np.full(4, 3, "int32")
    alive = weakref.ref(host)
    sched.copy(host, x)
    task = sched.copy(x[::-1], host)
    del host
    assert alive() is not None
    gate.open()
    await task
    assert await lab.values(x) == [0, 0, 0, 1]
    assert alive() is None


async def test_the_pool_splits_and_merges_blocks(sched):
    sched.empty(8 * MIB, "uint8")
    reserved = sched.memory_statistics().reserved
    parts = [sched.empty(MIB, "uint8") for _ in range(8)]
    del parts[::2], parts
    whole = sched.empty(8 * MIB, "uint8")
    figures = sched.memory_statistics()
    assert (figures.reserved, figures.allocated, figures.peak) == (reserved, 8 * MIB, 8 * MIB)
    assert 0 < figures.free <= figures.total
    await sched.empty_cache()
    assert sched.memory_statistics().reserved == reserved
    del whole
    await sched.empty_cache()
    assert sched.memory_statistics().reserved == 0


async def test_at_the_limit_a_busy_block_is_reused_after_its_users(rig):
    async with rig.open(memory_limit=4 * MIB) as lab:
        sched, gate = lab.sched, lab.gate()
        x, host = await lab.ints(1, MIB), await sched.pinned(4, "int32")
        gate.hold(x)
        sched.copy(host, x[:4])
        del x
        y = sched.empty(MIB, "int32")
        fill = sched.fill(y, 9)
        assert not fill.done()
        assert sched.memory_statistics().reserved == 4 * MIB
        gate.open()
        await fill
        assert host.tolist() == [2, 1, 1, 1]
        assert await lab.values(y[:2]) == [9, 9]


async def test_past_the_limit_the_error_gives_the_figures(rig):
    async with ss.Scheduler(rig.devices[0], memory_limit=4 * MIB) as sched:
        kept = [sched.empty(100, "uint8"), sched.empty(3 * MIB, "uint8")]
        with pytest.raises(ss.OutOfMemoryError, match=f"{2 * MIB} .* {3 * MIB + 256} .* {4 * MIB}"):
            sched.empty(2 * MIB, "uint8")
        kept.clear()
        assert sched.empty(4 * MIB, "uint8").nbytes == 4 * MIB


async def test_a_fraction_limits_memory(rig):
    async with ss.Scheduler(rig.devices[0], memory_limit=0.001) as sched:
        with pytest.raises(ss.OutOfMemoryError):
            sched.empty(sched.current_device.total_memory // 999, "uint8")


@pytest.mark.needs("host_arguments")
async def test_host_fallback_gives_arrays_that_work_like_any_other(rig):
    async with rig.open(memory_limit=MIB, host_fallback=True) as lab:
        sched = lab.sched
        near, far = sched.zeros(MIB // 4, "int32"), sched.to_device(np.ones(MIB // 4, "int32"))
        assert (sched.is_pinned(near), sched.is_pinned(far)) == (False, True)
        lab.add(far, 2)
        sched.fill(far[::2], 5)
        sched.copy(near[::-1], far)
        lab.mix(far, near, near)
        assert await lab.values(far[:2]) == [15 + 36 + 1, 9 + 60 + 1]


async def test_pinned_and_downloaded_arrays_stay_valid_after_closing(rig):
    async with ss.Scheduler(rig.devices[0]) as sched:
        pinned = await sched.pinned((3, 5), "float64")
        assert sched.is_pinned(pinned[1:, ::2])
        assert not sched.is_pinned(np.empty(3))
        x = sched.to_device(np.full((3, 5), 1.5))
        sched.copy(pinned, x)
        result = sched.to_host(x)
    assert pinned.sum() == result.result().sum() == 22.5
    pinned[:] = 0
