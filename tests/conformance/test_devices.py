"""Several devices in one scheduler."""

import anyio
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamsched as ss

pytestmark = [pytest.mark.anyio, pytest.mark.needs("two_devices")]


@pytest.fixture(params=[True, False], ids=["peers", "no peer access"])
def peers(request):
    return request.param


@pytest.fixture
async def pair(anyio_backend, rig, peers):
    if len(rig.devices) < 2:
        pytest.skip("needs two GPUs")
    if not peers:
        rig.deny_peer_access()
    async with rig.open(devices=2) as lab:
        yield lab
    lab.__dict__.clear()


async def test_work_crosses_devices_by_event_edges(pair, peers):
    sched, gate = pair.sched, pair.gate()
    near = await pair.ints(1)
    with sched.on(sched.devices[1]):
        far = await pair.ints()
    gate.hold(near)
    tasks = [sched.copy(far, near), pair.add(far, 10)]
    assert far.device == sched.devices[1] != near.device
    # With no spare stream, the upload half of a staged copy waits on the host.
    if peers or any(stream.kind == "copy" for stream in sched.streams):
        assert [task.cancel() for task in tasks] == [False, False]
    sched.copy(near[::-1], far)
    gate.open()
    assert await pair.values(near) == [11, 11, 11, 12]


@pytest.mark.one_loop
async def test_large_and_pitched_copies_cross_devices(pair):
    sched = pair.sched
    host = np.arange(1500 * 1500, dtype="int32").reshape(1500, 1500)
    near = sched.to_device(host)
    with sched.on(str(sched.devices[1])):
        far = sched.zeros((1500, 1600), "int32")
    sched.copy(far[:, 100:], near)
    sched.copy(near[:7, :9], far[20:27, 130:139])
    assert_array_equal(await sched.to_host(far[:, 100:]), host)
    assert_array_equal(await sched.to_host(near[:7, :9]), host[20:27, 30:39])


async def test_each_async_task_has_its_own_guard(pair):
    sched, landed = pair.sched, {}

    async def work(device):
        with sched.on(device):
            for _ in range(3):
                await anyio.lowlevel.checkpoint()
                landed.setdefault(device, set()).add(sched.zeros(1, "int8").device)
                assert sched.current_device == device

    async with anyio.create_task_group() as tasks:
        for device in sched.devices:
            tasks.start_soon(work, device)
    assert landed == {device: {device} for device in sched.devices}
    assert sched.current_device == sched.devices[0]


@pytest.mark.one_loop
async def test_mixing_devices_or_schedulers_is_refused(rig, pair):
    sched = pair.sched
    near = await pair.ints()
    with sched.on(sched.streams[-1]):
        far = await pair.ints()
        with pytest.raises(ValueError, match="names a stream of"):
            pair.add(near, 1)
    for _ in range(2):  # Before and after the arrays have been in a launch.
        with pytest.raises(ValueError, match="one device"):
            pair.assign(near, far)
        pair.add(near, 1)
        pair.add(far, 1)
    with pytest.raises(ValueError, match="not among"), sched.on("cpu:7"):
        pass
    async with ss.Scheduler(rig.devices[0]) as other:
        stranger = other.zeros(4, "int32")
        for call in (
            lambda: pair.add(stranger, 1),
            lambda: sched.copy(near, stranger),
            lambda: other.launch(pair.module["add"], stranger, 1, 4, grid=1, block=4),
            lambda: sched.fill(near, 0, after=other.fill(stranger, 0)),
        ):
            with pytest.raises(ValueError, match="another scheduler"):
                call()
