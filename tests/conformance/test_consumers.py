"""Exports, whose consumers run later than they are called."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import streamsched as ss
from tests.backends.gpu_support import ROOT
from tests.indirect import Consumer, is_readonly
from tests.raw import peek
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]
on_gpu = pytest.mark.on("cuda", "hip", "gpu")


@pytest.fixture
async def consumer(anyio_backend, rig):
    async with rig.open() as lab:
        consumer = await Consumer.of(lab)
        yield consumer
    lab.__dict__.clear()
    consumer.__dict__.clear()


@on_gpu
@pytest.mark.parametrize("how", ["export", "slice", "record_stream", "task"])
@pytest.mark.parametrize("limit", [None, 256])
async def test_dropped_memory_is_reused_only_after_the_consumers_work(rig, consumer, how, limit):
    async with rig.open(memory_limit=limit) as lab:
        sched, seen = lab.sched, await consumer.lab.ints(0, (3, 4))
        gate = consumer.hold()
        for k in range(3):
            x = sched.empty(4, "int32")
            filled = sched.fill(x, k + 1)
            if limit is None:  # Else it gets the same block, and is ordered after the consumer.
                await filled
            if how == "record_stream":
                await filled.handoff(consumer.stream)
                x.record_stream(consumer.stream)
                export, address = None, x.address
            elif how == "task" and not limit:
                export, address = await sched.run_on_stream(lambda _, x: consumer.take(x), x)
            else:
                export, address = consumer.take(x[:4] if how == "slice" else x)
            consumer.mix(seen[k].address, address)
            del export, x
        last = consumer.mix(consumer.spare.address, consumer.spare.address)
        gate.open()
        await last
        assert await consumer.lab.values(seen[:, 0]) == [1, 2, 3]
        await until(lambda: not sched.memory_statistics().allocated)


@pytest.mark.on("cuda", "hip")
@pytest.mark.parametrize(
    "export",
    [
        lambda x: x.__dlpack__(),
        lambda x: x.__dlpack__(stream=-1),
        lambda x: x.__cuda_array_interface__,
    ],
    ids=["default", "unordered", "interface"],
)
async def test_a_consumer_that_names_no_stream_is_on_the_default_one(rig, lab, sched, export):
    x = await lab.ints()
    address = x.address
    rig.driver.hold(rig.driver.LEGACY)
    try:
        export(x)
        del x
        assert sched.empty(4, "int32").address != address
    finally:
        rig.driver.release(rig.driver.LEGACY)
    await until(lambda: not sched.memory_statistics().allocated)


@on_gpu
async def test_a_wrapped_array_goes_back_to_its_owner_only_after_the_consumer(rig, lab, consumer):
    async with rig.open() as owner:
        seen, gate = await consumer.lab.ints(), consumer.hold()
        export, address = consumer.take(lab.sched.wrap(await owner.ints(7)))
        last = consumer.mix(seen.address, address)
        del export
        await lab.sched.join()
        for _ in range(20):
            await owner.ints(-1)
        gate.open()
        await last
        assert await consumer.lab.values(seen) == [7] * 4
        await until(
            lambda: lab.sched.memory_statistics() and not owner.sched.memory_statistics().allocated
        )


@on_gpu
async def test_an_exports_consumer_follows_issued_readers(lab, consumer):
    x, copy, gate = await lab.ints(1), await lab.ints(), lab.gate()
    gate.hold(copy)
    lab.assign(copy, x)
    _export, address = consumer.take(x)
    overwritten = consumer.mix(address, address)
    await consumer.lab.ints()  # Time enough for a consumer that is not held back.
    early = overwritten.done()
    gate.open()
    assert not early
    await overwritten
    assert (await lab.values(copy), await lab.values(x)) == ([1] * 4, [4] * 4)


@pytest.mark.on("cuda", "hip")
async def test_the_array_interface_names_a_stream_that_follows_them(lab, sched):
    x, copy, gate = await lab.ints(1), await lab.ints(), lab.gate()
    with sched.on(sched.streams[1]):
        gate.hold(copy)
        lab.assign(copy, x)
    assert x.__cuda_array_interface__["stream"] == sched.streams[1].handle


@pytest.mark.needs("dlpack")
async def test_an_export_that_cannot_follow_a_reader_is_read_only(lab, sched):
    x, release = await lab.ints(), threading.Event()
    reader = sched.run_on_host(lambda _: release.wait(60), ss.read(x))
    try:
        assert is_readonly(x)
        with pytest.raises(BufferError, match="has yet to read"):
            x.__dlpack__()  # This form cannot say so.
    finally:
        release.set()
    await reader
    assert not is_readonly(x)


@pytest.mark.on("cpu", "sim")
async def test_on_the_host_an_export_is_tracked_as_the_array_that_it_is_of(lab, sched):
    x, y, gate = await lab.ints(5), await lab.ints(), lab.gate()
    view = np.from_dlpack(x)
    gate.hold(x)
    with pytest.raises(ValueError, match="unfinished"):
        sched.to_device(view)
    sched.copy(y, view)
    total = sched.run_on_host(np.sum, view)
    gate.open()
    assert (await total, await lab.values(y)) == (21, [6, 5, 5, 5])


@pytest.mark.on("sim")
async def test_record_stream_works_with_a_simulated_stream(rig):
    theirs, seen = rig.sim.stream(), []
    async with ss.Scheduler(rig.devices[0], memory_limit=256) as sched:
        for k in range(3):
            x = sched.empty(4, "int32")
            filled = sched.fill(x, k)
            await filled.handoff(theirs)
            theirs.delay(1.0)
            theirs.call(lambda at=x.address: seen.append(peek(at)))
            x.record_stream(theirs)
            del x
        await ss.wait(theirs)
    assert seen == [0, 1, 2]


@pytest.mark.on("cuda")
def test_exports_that_last_until_the_interpreter_exits_go_quietly(rig):
    code = """
import anyio, streamsched as ss
async def main():
    global sched, x, exports
    sched = ss.Scheduler("cuda")
    x = sched.zeros(4, "int32")
    exports = x.__dlpack__(), x.__cuda_array_interface__, sched.wrap(x).__dlpack__()
anyio.run(main)
"""
    command = [sys.executable, "-m", "tests.standin", rig.name, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")


@on_gpu
@pytest.mark.parametrize("how", ["export", "dropped export", "record_stream"])
async def test_a_later_writer_follows_what_the_consumer_has_queued(lab, consumer, how):
    x, seen, gate = await lab.ints(7), await consumer.lab.ints(), consumer.hold()
    if how == "record_stream":
        x.record_stream(consumer.stream)
        kept, address = None, x.address
    else:
        kept, address = consumer.take(x)
    read = consumer.mix(seen.address, address)
    if how == "dropped export":
        del kept
    written = lab.sched.fill(x, 1)
    assert "another library's" in written.explain()
    gate.open()
    await written, await read
    assert await consumer.lab.values(seen) == [7] * 4


@pytest.mark.needs("dlpack")
async def test_a_function_exports_only_what_it_has_declared(lab, sched):
    x = await lab.ints()

    def export(*_):
        return x.__dlpack__(max_version=(1, 0)) is not None

    for declared in ([], [x[:2]]):
        with pytest.raises(BufferError, match="name it in uses="):
            await sched.run_on_stream(export, uses=[ss.read(one) for one in declared])
    assert await sched.run_on_stream(export, uses=x)
