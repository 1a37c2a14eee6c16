"""The worker plugin, on workers that share this process and its event loop."""

import contextlib
import functools

import numpy as np
import pytest

import streamsched as ss
from tests import standin
from tests.support import require_module

pytestmark = pytest.mark.anyio
distributed = require_module("distributed")

from streamsched.dask import DevicePlugin, get_scheduler, run  # noqa: E402

QUIET = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def client(anyio_backend):
    async with (
        distributed.Scheduler(**QUIET) as scheduler,
        distributed.Client(scheduler.address, asynchronous=True) as client,
    ):
        yield client


@pytest.fixture
async def hire(client, tmp_path):
    async with contextlib.AsyncExitStack() as stack:

        async def hire():
            worker = distributed.Worker(
                client.scheduler.address, nthreads=2, local_directory=tmp_path, **QUIET
            )
            return await stack.enter_async_context(worker)

        yield hire


async def device_of(client, worker):
    future = client.submit(
        lambda: str(get_scheduler().current_device), workers=[worker.address], pure=False
    )
    return await future


async def reverse(host, *, times=1):
    sched = get_scheduler()
    array = sched.to_device(host)
    for _ in range(times):
        sched.copy(array, array[::-1])
    return await sched.to_host(array)


async def test_workers_share_a_device_only_once_all_are_taken(client, hire):
    workers = [await hire(), await hire()]
    await client.register_plugin(DevicePlugin(["cpu:3", "cpu:5"]))
    assert {await device_of(client, worker) for worker in workers} == {"cpu:3", "cpu:5"}
    assert [await device_of(client, await hire()) for _ in range(2)] == ["cpu:3", "cpu:5"]


async def test_a_new_worker_takes_the_device_of_one_that_left(client, hire, monkeypatch):
    monkeypatch.setenv("STREAMSCHED_DEVICE", "cpu:4,cpu:5,cpu:6")
    await client.register_plugin(DevicePlugin())
    await hire()
    await (await hire()).close()
    assert await device_of(client, await hire()) == "cpu:5"


async def test_by_default_the_workers_take_all_the_gpus(client, hire):
    driver = standin.install("cuda")
    driver.reset()
    await client.register_plugin(DevicePlugin())
    workers = [await hire(), await hire()]
    assert [await device_of(client, worker) for worker in workers] == ["cuda:0", "cuda:1"]
    await client.unregister_worker_plugin("streamsched")
    driver.check()


async def test_instances_of_one_gpu_go_to_different_workers(client, hire):
    driver = standin.install("cuda")
    driver.reset(mig=1)
    assert len({device.pci_bus_id for device in ss.devices() if device.backend == "cuda"}) == 1
    await client.register_plugin(DevicePlugin())
    workers = [await hire(), await hire()]
    assert [await device_of(client, worker) for worker in workers] == ["cuda:0", "cuda:1"]
    await client.unregister_worker_plugin("streamsched")


async def test_async_and_sync_tasks_use_the_workers_one_scheduler(client, hire):
    await hire()
    await client.register_plugin(DevicePlugin("cpu", streams=3))
    assert (await client.submit(reverse, np.arange(3))).tolist() == [2, 1, 0]
    blocking = functools.partial(run, reverse)
    assert (await client.submit(blocking, np.arange(3), times=2)).tolist() == [0, 1, 2]
    assert await client.submit(lambda: get_scheduler().statistics().completed) == 7
    kinds = await client.submit(lambda: [stream.kind for stream in get_scheduler().streams])
    assert kinds.count("compute") == 3
    with pytest.raises(TypeError, match="dtype object"):
        await client.submit(blocking, np.array([None]))


async def test_the_scheduler_closes_with_its_worker(client, hire):
    worker = await hire()
    await client.register_plugin(DevicePlugin("cpu"))
    ((sched, _),) = worker.plugins["streamsched"]._opened.values()
    await worker.close()
    with pytest.raises(ss.ClosedError):
        sched.empty(1, "int8")


async def test_mistakes_name_their_fix(client, hire):
    async def blocks_the_loop():
        run(reverse, np.arange(3))

    await hire()
    with pytest.raises(RuntimeError, match="inside a task"):
        get_scheduler()
    with pytest.raises(RuntimeError, match="register_plugin"):
        await client.submit(get_scheduler)
    with pytest.raises(RuntimeError, match="await the function instead"):
        await client.submit(blocks_the_loop)
    with pytest.raises(TypeError, match="takes an async function"):
        await client.submit(run, print)
    with pytest.raises(TypeError, match="devices are names"):
        DevicePlugin([0, 1])
    with pytest.raises(ValueError, match="streams"):
        DevicePlugin(streams=0)
    with pytest.raises(ValueError, match="'gpu' is no device"):
        await client.register_plugin(DevicePlugin("gpu"))
