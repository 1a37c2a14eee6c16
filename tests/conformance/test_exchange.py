"""Other libraries' arrays and streams."""

import ctypes
import gc
import threading
import weakref

import anyio
import ml_dtypes
import numpy as np
import pytest

import streamsched as ss
from streamsched._arrays import dlpack
from tests.support import require_module

pytestmark = pytest.mark.anyio
on_host = pytest.mark.on("cpu", "sim")
on_gpu = pytest.mark.on("cuda", "hip")


class Interface:
    """Offers an array through `__cuda_array_interface__` alone."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


@pytest.fixture
async def other(anyio_backend, rig):
    """A second scheduler, to play another library."""
    async with rig.open() as lab:
        yield lab
    lab.__dict__.clear()


@on_host
async def test_wraps_of_one_host_array_alias_it_and_each_other(lab, sched):
    host, gate = np.zeros(8, "int32"), lab.gate()
    whole, tail = sched.wrap(host), sched.wrap(host[4:])
    gate.hold(tail)
    lab.add(whole, 1)
    total = sched.run_on_host(np.sum, host)
    gate.open()
    assert await total == 9
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        lab.add(sched.wrap(host), 1)


@on_host
async def test_a_wrap_keeps_its_source_until_its_tasks_end(lab, sched):
    torch = require_module("torch")
    tensor, gate = torch.arange(4, dtype=torch.int32), lab.gate()
    storage = weakref.ref(tensor.untyped_storage())
    x = sched.wrap(tensor)
    gate.hold(x)
    download = sched.to_host(x)
    del tensor, x
    gc.collect()
    assert storage() is not None
    gate.open()
    assert (await download).tolist() == [1, 1, 2, 3]


@on_host
async def test_an_export_refuses_to_wait_but_always_works_inside_a_task(lab, sched):
    x, gate = await lab.ints(1), lab.gate()
    gate.hold(x)
    with pytest.raises(BufferError, match="await"):
        np.from_dlpack(x)
    sched.run_on_stream(lambda _, array: np.from_dlpack(array).fill(7), x[2:])
    writable = sched.run_on_host(lambda array: np.from_dlpack(array).flags.writeable, ss.read(x))
    gate.open()
    assert not await writable
    exported = np.from_dlpack(x)
    assert exported.tolist() == [2, 1, 7, 7]
    lab.add(x, 1)
    assert await lab.values(sched.wrap(exported[::2])) == [3, 8]
    assert not hasattr(x, "__cuda_array_interface__")


@on_host
async def test_bfloat16_crosses_to_torch_and_back(sched):
    torch = require_module("torch")
    x = sched.wrap(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert x.dtype == ml_dtypes.bfloat16
    doubled = await sched.run_on_host(lambda array: torch.from_dlpack(array) * 2, x)
    assert doubled.tolist() == [3, -4]


@pytest.mark.needs("dlpack")
@pytest.mark.not_on("gpu")
async def test_an_export_outlives_its_scheduler(rig):
    async with ss.Scheduler(rig.devices[0]) as sched:
        x, lost = sched.to_device(np.int32([4, 5])), sched.empty(3 << 20, "uint8")
        await sched.join()
        capsule = x.__dlpack__()
    with pytest.raises(ss.ClosedError):
        lost.__dlpack__()
    del x
    gc.collect()
    # These devices' memory happens to be within the host's reach.
    assert ctypes.c_int32.from_address(dlpack.describe(capsule).address + 4).value == 5


@on_gpu
@pytest.mark.parametrize("offer", [lambda array: array, Interface], ids=["dlpack", "interface"])
async def test_an_import_follows_its_held_producer_and_the_host_does_not_wait(lab, other, offer):
    theirs, gate = await other.ints(1, 8), other.gate()
    mine = await lab.ints(0, 8)
    gate.hold(theirs[:4])
    gate.hold(theirs[4:])
    wrapped = lab.sched.wrap(offer(theirs))
    copy = lab.assign(mine, wrapped)
    lab.sched.fill(lab.sched.wrap(offer(theirs[2:])), 0)
    assert not copy.done()
    gate.open()
    assert await lab.values(mine) == [2, 1, 1, 1] * 2
    assert await lab.values(wrapped) == [2, 1] + [0] * 6


@on_gpu
async def test_an_export_raises_while_a_writer_is_on_the_host(lab, sched):
    x, release = await lab.ints(), threading.Event()
    sched.run_on_host(lambda _: release.wait(60), x)
    for export in (x.__dlpack__, lambda: x.__cuda_array_interface__):
        with pytest.raises(BufferError):
            export()
    release.set()
    await sched.join()
    assert x.__cuda_array_interface__["stream"] is None
    assert x[:0].__cuda_array_interface__["data"][0] == 0
    with pytest.raises(ValueError, match="forbids"):
        x.__dlpack__(stream=0 if x.device.backend == "cuda" else 1)


@on_gpu
async def test_only_a_function_takes_a_foreign_array_unwrapped(lab, sched, other):
    x, foreign = await lab.ints(), Interface(await other.ints())
    for call in (
        lambda: lab.assign(x, foreign),
        lambda: sched.copy(x, foreign),
        lambda: sched.to_device(foreign),
    ):
        with pytest.raises(TypeError, match="wrap"):
            call()
    gate = lab.gate()
    held = gate.hold(sched.wrap(foreign))
    task = sched.run_on_host(lambda given: given["x"] is foreign, {"x": foreign})
    assert repr(held.name) in task.explain()
    gate.open()
    assert await task
    with pytest.raises(ValueError, match="to_device"):
        sched.wrap(np.zeros(1))


@on_gpu
async def test_record_and_handoff_order_work_across_libraries(lab, sched, other):
    theirs, mine, stream = await other.ints(), await lab.ints(), other.sched.streams[0]
    first, second = other.gate(), lab.gate()
    with other.sched.on(stream):
        first.hold(theirs)
    recorded = sched.record(stream)
    task = second.hold(mine, after=recorded)
    await task.handoff(stream.handle)
    with other.sched.on(stream):
        last = other.add(theirs, 1)
    assert not recorded.done()
    first.open()
    await recorded
    assert not last.done()
    second.open()
    await last
    assert task.done()


@pytest.mark.on("sim")
async def test_simulated_streams_stand_for_another_librarys(rig, lab, sched):
    stream, seen, release = rig.sim.stream(), [], threading.Event()
    stream.call(seen.append, "theirs")
    await sched.run_on_host(lambda: seen.append("ours"), after=sched.record(stream))
    task = lab.add(await lab.ints(), 1, after=sched.run_on_host(release.wait, 60))
    with anyio.move_on_after(0.005) as scope:
        await task.handoff(stream)
    assert scope.cancelled_caught
    release.set()
    await task.handoff(stream)
    stream.call(seen.append, "theirs again")
    await ss.wait(stream)
    assert seen == ["theirs", "ours", "theirs again"]
    assert task.done()


@pytest.mark.on("cuda")
@pytest.mark.one_loop
async def test_cuda_core_streams_and_buffers_work_with_ours(rig, lab, sched):
    rig.leaks = True  # cuda.core and ss.wait keep the context.
    core = require_module("cuda.core")
    backend, device = sched._runtime.backend, core.Device(0)
    await anyio.to_thread.run_sync(device.set_current)
    with backend.bound(0):
        stream = device.create_stream()
        source, target = [device.allocate(16, stream=stream) for _ in range(2)]
    wrapped, gate = sched.wrap(source).view("int32"), lab.gate()
    sched.fill(wrapped, 20)
    gate.hold(wrapped)

    def copy_with_cuda_core(ours, _):
        target.copy_from(source, stream=device.create_stream(ours))

    task = sched.run_on_stream(copy_with_cuda_core, ss.read(wrapped))
    await task.handoff(stream)
    assert not task.done()
    gate.open()
    await ss.wait(stream)
    assert task.done()
    assert await lab.values(sched.wrap(target).view("int32")) == [21, 20, 20, 20]
    with backend.bound(0):
        for resource in (source, target, stream):
            resource.close()


@pytest.mark.needs("lends_streams")
async def test_a_function_on_a_stream_gets_it_after_its_dependencies(rig, lab, sched):
    x = await lab.ints()
    stream, array = await sched.run_on_stream(lambda *args: args, ss.read(x))
    assert array is x
    assert stream in sched.streams
    assert stream.kind == "compute"
    assert (stream.handle is None) == (rig.name in ("cpu", "opencl"))
