"""What one queue still promises. Long kernels here are real, and are never timed."""

import random
import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.commands import HOST, Copy, Fill
from streamsched._backends.webgpu import batches, copies, receipts
from tests.backends.gpu_support import run_python
from tests.webgpu import MARKS, TWINS

pytestmark = MARKS

SPIN = """
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@group(0) @binding(1) var<uniform> rounds: u32;

@compute @workgroup_size(1) fn once() { x[1] += 1; }
@compute @workgroup_size(1) fn told() { for (var i = 0u; i < rounds; i++) { x[1] += 1; } }
@compute @workgroup_size(1) fn read() { for (var i = 0u; i < x[0]; i++) { x[1] += 1; } }
"""


@pytest.fixture
async def spin(sched):
    return await sched.compile_module(SPIN, ["once", "told", "read"])


class Submits:
    """Counts each submit's launches, and can keep the queue's thread inside one."""

    def __init__(self, monkeypatch, gpu):
        self.sizes, self.threads = [], set()
        self.entered, self.free = threading.Event(), threading.Event()
        self.free.set()
        submit, encoder = gpu.submit, gpu.encoder

        def counting_encoder():
            made = encoder()
            made.launches, dispatch = [], made.dispatch

            def counting_dispatch(pipeline, *args):
                dispatch(pipeline, *args)
                if pipeline is not gpu.build(receipts._ADD_ONE):
                    made.launches.append(pipeline)

            made.dispatch = counting_dispatch
            return made

        def slow_submit(made):
            self.threads.add(threading.current_thread().name)
            self.entered.set()
            assert self.free.wait(30)
            self.sizes.append(len(made.launches))
            return submit(made)

        monkeypatch.setattr(gpu, "encoder", counting_encoder)
        monkeypatch.setattr(gpu, "submit", slow_submit)

    def block(self, start):
        self.free.clear()
        self.entered.clear()
        start()
        assert self.entered.wait(30)
        self.sizes.clear()

    async def of(self, sched, x, launches):
        """Return the sizes of the batches that launches form, if all are there to choose from."""
        await sched.join()
        self.block(lambda: sched.fill(x[2:], 0))
        for kernel, *args, grid in launches:
            sched.launch(kernel, x, *args, grid=grid, block=1)
        self.free.set()
        await sched.join()
        return self.sizes[1:]


@pytest.fixture
def submits(monkeypatch, device):
    submits = Submits(monkeypatch, device._platform.gpu(device))
    yield submits
    submits.free.set()


async def test_a_burst_takes_few_submits_and_the_loop_makes_none(sched, spin, submits):
    x = sched.zeros(4, "uint32")
    assert await submits.of(sched, x, [(spin["once"], 1)] * 200) == [64, 64, 64, 8]
    assert submits.threads == {"streamsched-queue"}
    assert (await sched.to_host(x))[1] == 200


async def test_nothing_that_may_be_long_follows_a_task_in_its_batch(
    sched, spin, submits, monkeypatch
):
    x, once = sched.zeros(4, "uint32"), (spin["once"], 1)
    assert await submits.of(sched, x, [once, (spin["once"], (1024, 1024)), once]) == [1, 2]
    monkeypatch.setattr(batches, "_BRIEF", 1e6)  # Now anything is brief that has been measured.
    for sizes in ([1, 2], [3]):
        assert await submits.of(sched, x, [once, (spin["told"], 5, 1), once]) == sizes
        assert await submits.of(sched, x, [once, (spin["read"], 1), once]) == [1, 2]
    assert await submits.of(sched, x, [once, (spin["told"], 6, 1), once]) == [1, 2]


async def test_a_task_ends_before_the_next_batch_is_waited_for(sched, spin, device, monkeypatch):
    gpu, x, go = device._platform.gpu(device), sched.zeros(4, "uint32"), threading.Event()
    await sched.join()
    submit, numbers = gpu.submit, []

    def held(wait):
        return lambda at, *args: (at == numbers[0] or go.wait(30)) and wait(at, *args)

    monkeypatch.setattr(gpu, "submit", lambda made: numbers.append(submit(made)) or numbers[-1])
    for name in ("wait", "mapped"):
        monkeypatch.setattr(gpu, name, held(getattr(gpu, name)))
    first = sched.launch(spin["once"], x, grid=1, block=1)
    second = sched.launch(spin["read"], x, grid=1, block=1)
    await first
    assert not second.done()
    go.set()


async def test_an_urgent_stream_passes_all_but_what_it_waits_for(device, submits):
    backend = device._platform.open([device])
    bulk, urgent = backend.create_stream(0), backend.create_urgent_stream(0)
    x, seen = backend.allocate(0, 256), np.zeros(80, "uint32")
    submits.block(lambda: (backend.fill(bulk, Fill(x, 0, 4, 1)), backend.record(bulk)))
    events = []
    for value in (1, 2, 3):
        backend.fill(bulk, Fill(x, value, 4, 1))
        events.append(backend.record(bulk))
    for place in range(80):
        if place == 1:
            backend.wait(urgent, events[1])
        backend.copy(urgent, Copy(seen[place:].ctypes.data, HOST, x, 0, 4))
        last = backend.record(urgent)
    submits.free.set()
    while not backend.query(last):
        threading.Event().wait(0.001)
    for stream in (bulk, urgent):
        backend.destroy_stream(stream)
    backend.close()
    assert seen.tolist() == [0] + [2] * 63 + [3] * 16


async def test_bytes_move_at_any_alignment_and_pitch_and_in_pieces(sched, monkeypatch):
    monkeypatch.setattr(copies, "PIECE", 64)
    monkeypatch.setattr(copies, "_SMALL", 32)
    rng = random.Random(0)
    model = np.random.default_rng(0).integers(0, 256, (2, 9, 151), "uint8")
    real = sched.to_device(model)
    for turn in range(120):
        height, width = rng.choice([1, 1, 2, 9]), rng.choice([1, 2, 3, 4, 7, 64, 70, 140])
        to, of = (
            (side, slice(top, top + height), slice(left, left + width))
            for side in rng.sample([0, 1], 2)
            for top, left in [(rng.randint(0, 9 - height), rng.randint(0, 151 - width))]
        )
        if turn % 3 == 0:
            sched.copy(real[to], real[of])
        elif turn % 3 == 1:
            host = np.zeros_like(model)
            sched.copy(host[of], real[of])
            sched.copy(real[to], host[of])
        else:
            sched.fill(real[of], turn % 2 * turn)
            model[of], to = turn % 2 * turn, of
        model[to] = model[of]
        if turn % 10 == 9:
            np.testing.assert_array_equal(await sched.to_host(real), model)


@pytest.mark.parametrize("timestamps", [True, False])
async def test_the_trace_tells_a_long_task_from_a_short_one(device, monkeypatch, timestamps):
    gpu = device._platform.gpu(device)
    monkeypatch.setattr(gpu, "has_timestamps", gpu.has_timestamps and timestamps)
    async with ss.Scheduler(device) as sched:
        once, x = await sched.compile(SPIN, "once"), sched.zeros(4, "uint32")
        sched.trace.start()
        long = sched.launch(once, x, grid=(1024, 256), block=1)
        short = [sched.launch(once, x, grid=1, block=1) for _ in range(100)]
    assert 0 < min(task.elapsed for task in short) < long.elapsed
    ends = [time for span in sched.trace.spans for time in (span.start, span.end)]
    assert len(ends) == 202
    assert np.diff(ends).min() > -1e-6


async def test_traced_batches_in_a_row_each_keep_their_own_times(sched, spin, submits):
    x = sched.zeros(4, "uint32")
    await sched.join()
    sched.trace.start()
    await submits.of(sched, x, [(spin["read"], 1)] * 5)
    times = [time for span in sched.trace.spans[-5:] for time in (span.start, span.end)]
    assert min(np.subtract(times[1::2], times[::2])) > 0
    assert np.diff(times).min() > -1e-6


async def test_an_error_on_the_queue_ends_the_scheduler_and_not_the_process(device):
    source = """override B = 2u; @group(0) @binding(0) var<storage, read_write> x: u32;
        @compute @workgroup_size(B) fn main() { x = 8 / (B - 1); }"""
    async with ss.Scheduler(device) as sched:
        kernel, x = await sched.compile(source, "main"), sched.zeros(1, "uint32")
        with pytest.raises(ss.DeviceLostError, match=r"block=\(1, 1, 1\)(.|\n)*by zero"):
            await sched.launch(kernel, x, grid=1, block=1)
    with pytest.raises(ss.ClosedError):
        sched.launch(kernel, x, grid=1, block=2)
    async with ss.Scheduler(device) as sched:
        assert await sched.to_host(sched.zeros((), "uint32")) == 0


async def test_loops_run_to_their_end_or_are_refused(sched, device, monkeypatch):
    told, x = await sched.compile(SPIN, "told"), sched.zeros(4, "uint32")
    sched.launch(told, x, 100_000, grid=1, block=1)
    monkeypatch.setattr(device._platform.gpu(device), "cuts_loops_short", True)
    with pytest.raises(ss.CompileError, match=r"told has loops.*newer Mesa"):
        await sched.compile_module(SPIN, ["once", "told"])
    sched.launch(await sched.compile(SPIN, "once"), x, grid=1, block=1)
    assert (await sched.to_host(x))[1] == 100_001


def test_auto_passes_it_over_a_fork_is_refused_and_exit_with_work_in_flight_is_clean(device):
    code = f"""
    import os, pathlib, streamsched as ss
    print(ss.Scheduler().current_device.backend != "webgpu", flush=True)
    sched = ss.Scheduler("{device}")
    add = ss.block(sched.compile(pathlib.Path({str(TWINS)!r}), "add"))
    x = sched.zeros(1 << 20, "int32")
    if not os.fork():
        try:
            ss.Scheduler("{device}").empty(1, "int8")
        except ss.DeviceUnavailableError as error:
            print("fork" in str(error), flush=True)
        os._exit(0)
    os.wait()
    for _ in range(500):
        sched.launch(add, x, 1, x.size, grid=x.size // 64, block=64)
    """
    assert run_python(code) == "True\nTrue\n"
