"""Metal's silent faults become errors, or do no harm. They are planted: no Mac takes part."""

import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.commands import HOST, Copy, Fill
from tests.webgpu import MARKS
from tests.webgpu.metal import Metal

pytestmark = MARKS

COUNT = """override THREADS: u32;
struct Wide { pad: array<vec4u, 40>, by: u32 }
@group(0) @binding(0) var<uniform> by: u32;
@group(0) @binding(1) var<storage, read_write> x: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read> wide: Wide;
var<workgroup> seen: u32;

@compute @workgroup_size(THREADS) fn count() {
    workgroupBarrier();
    atomicAdd(&x[0], by + wide.by + workgroupUniformLoad(&seen));
}"""


@pytest.fixture
def metal(monkeypatch, device):
    return Metal(monkeypatch, device._platform.gpu(device))


async def counter(sched):
    """Return an array, and what adds a block's threads to it."""
    kernel = await sched.compile(COUNT, "count")
    x, wide = sched.zeros(1, "uint32"), sched.zeros(164, "uint32")
    return x, lambda block, grid=1: sched.launch(kernel, 1, x, wide, grid=grid, block=block)


@pytest.mark.parametrize("command_buffer", ["writes", 0, 1, 2, 3, 4])
def test_a_batch_that_is_stopped_anywhere_is_a_fault_and_lands_nothing(
    device, metal, command_buffer
):
    backend, progressed = device._platform.open([device]), threading.Event()
    backend.report_to(progressed.set)
    stream, x, y = backend.create_stream(0), backend.allocate(0, 256), backend.allocate(0, 256)
    given, seen = np.ones(1, "uint32"), np.zeros(3, "uint32")

    def run_batch():
        progressed.clear()
        seen[:] = 9
        backend.copy(stream, Copy(x, 0, given.ctypes.data, HOST, 4))
        backend.fill(stream, Fill(x + 4, 2, 4, 1))
        backend.copy(stream, Copy(y, 0, x, 0, 8))
        backend.fill(stream, Fill(y + 8, 3, 4, 1))
        backend.copy(stream, Copy(seen.ctypes.data, HOST, y, 0, 12))
        event = backend.record(stream)
        assert progressed.wait(30)
        return backend.query(event)

    try:
        assert run_batch()
        assert seen.tolist() == [1, 2, 3]
        metal.stop(command_buffer)
        with pytest.raises(ss.DeviceLostError, match=r"stopped its work.*shorter launches"):
            run_batch()
        assert seen.tolist() == [9, 9, 9]
    finally:
        backend.destroy_stream(stream)
        backend.close()


async def test_a_kernel_that_is_stopped_fails_its_task(device, metal):
    async with ss.Scheduler(device) as sched:
        _, add = await counter(sched)
        await add(64)
        metal.stop(1)
        with pytest.raises(ss.DeviceLostError, match="stopped its work"):
            await add(64)


async def test_a_block_past_its_pipelines_limit_is_an_error_and_one_within_it_runs(device, metal):
    metal.max_threads = 128
    async with ss.Scheduler(device) as sched:
        with pytest.raises(ss.CompileError, match=r":8: .*count with 256 threads.*smaller"):
            await sched.compile(COUNT, "count", options=["-DTHREADS=256"])
        x, add = await counter(sched)
        add(64), add(128, grid=2)
        assert await sched.to_host(x) == 320
        with pytest.raises(ss.DeviceLostError, match="count with 129 threads"):
            await add(129)


@pytest.mark.parametrize("clock_runs", [True, False])
async def test_a_trace_has_times_although_early_or_all_timestamps_are_zeros(
    device, metal, clock_runs
):
    metal.clock_runs = clock_runs
    async with ss.Scheduler(device) as sched:
        _, add = await counter(sched)
        sched.trace.start()
        tasks = [add(64) for _ in range(200)]
    assert min(task.elapsed for task in tasks) > 0
    assert (metal.resolved > 200) == clock_runs
