"""The CPU back end's streams, events, memory and faults."""

import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from streamsched._backends.commands import HOST, Copy, Fill
from streamsched._backends.cpu import CpuPlatform
from streamsched._compile import Program
from streamsched._errors import CompileError, DeviceError, DeviceLostError, OutOfMemoryError

from .. import kernels as shared
from .host import launch, load, view

SOURCE = (
    shared.SOURCE
    + """
__global__ void meet(int* arrived, int n) {
    atomicAdd(arrived, 1);
    while (*(volatile int*)arrived < n) {}
}
__global__ void hibernate() { for (int i = 0; i < 1000; ++i) __nanosleep(4000000000u); }
__global__ void trap() { __trap(); }
"""
)
NAMES = *shared.NAMES, "meet", "hibernate", "trap"


@pytest.fixture(scope="module")
def kernels():
    return load(SOURCE, *NAMES).functions


@pytest.fixture
def cpu():
    platform = CpuPlatform()
    cpu = platform.open([platform.device(0), platform.device(3)])
    yield cpu
    cpu.close()


def finish(cpu, stream):
    event = cpu.record(stream)
    cpu.block_on(event)
    assert cpu.query(event)
    return event


def test_one_device_is_listed_and_any_index_exists():
    platform = CpuPlatform()
    assert [str(device) for device in platform.devices()] == ["cpu:0"]
    assert str(platform.device(12)) == "cpu:12"
    assert platform.device(-1) is None


def test_a_stream_has_a_thread_only_from_its_first_work_to_its_end(cpu):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    stream = cpu.create_stream(0)
    finish(cpu, stream)  # An idle stream does what is brief at once.
    assert threads() <= before
    cpu.fill(stream, Fill(cpu.allocate(0, 4), 0, 4, 1))
    finish(cpu, stream)
    (thread,) = threads() - before
    cpu.destroy_stream(stream)
    while thread in threads():  # The kernel lists it for a moment after it has been joined.
        os.sched_yield()


def test_spinning_kernels_on_four_streams_run_at_once(cpu, kernels):
    arrived = np.zeros(1, "int32")
    streams = [cpu.create_stream(0) for _ in range(4)]
    for stream in streams:
        cpu.launch(stream, launch(kernels["meet"], arrived, 4))
    for stream in streams:
        finish(cpu, stream)
    assert arrived[0] == 4


def test_a_held_grid_stalls_only_the_streams_that_wait_for_it(cpu, kernels):
    flag, out, x = np.zeros(1, "int32"), np.zeros(1, "int32"), np.zeros(1 << 20, "int32")
    held, waiting, free = (cpu.create_stream(index) for index in (0, 1, 0))
    start = finish(cpu, held)
    cpu.launch(held, launch(kernels["gate"], flag.ctypes.data, out, grid=100))
    cpu.wait(waiting, cpu.record(held))
    cpu.launch(waiting, launch(kernels["add"], x, 10, x.size, grid=4096, block=256))
    follower = cpu.record(waiting)
    cpu.launch(free, launch(kernels["add"], x, 1, x.size, grid=4096, block=256))
    finish(cpu, free)
    assert (x == 1).all()
    assert not cpu.query(follower)
    flag[0] = 1
    assert cpu.elapsed(start, finish(cpu, waiting)) > 0
    assert (x == 11).all()


def test_copies_and_fills_need_no_compiler(cpu, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    stream, address = cpu.create_stream(0), cpu.allocate(0, 4096)
    assert address % 256 == 0
    assert view(address, 1024).all()
    source, out = np.arange(60, dtype="int32").reshape(6, 10), np.zeros((8, 8), "int32")
    cpu.fill(stream, Fill(address, 0, 1, 256))
    cpu.fill(stream, Fill(address, 0x01020304, 4, 8))
    cpu.fill(stream, Fill(address + 224, 0x0102, 2, 16))
    cpu.copy(stream, Copy(address + 36, 0, source.ctypes.data, HOST, 12, 6, 32, 40))
    cpu.copy(stream, Copy(out.ctypes.data, HOST, address, 0, 256))
    finish(cpu, stream)
    expected = np.zeros((8, 8), "int32")
    expected[0], expected[7], expected[1:7, 1:4] = 0x01020304, 0x01020102, source[:, :3]
    np.testing.assert_array_equal(out, expected)
    cpu.free(0, address)


def test_memory_is_accounted_per_device(cpu):
    free, total = cpu.memory_info(1)
    address = cpu.allocate(1, 1000)
    assert [cpu.memory_info(index)[0] for index in (0, 1)] == [free, free - 1000]
    with pytest.raises(OutOfMemoryError, match="cpu:3"):
        cpu.allocate(1, total)
    with pytest.raises(DeviceError, match="not an allocation of cpu:0"):
        cpu.free(0, address)
    cpu.free(1, address)
    assert cpu.memory_info(1) == (free, total)


def test_a_fault_ends_all_work_of_its_back_end_and_of_no_other(cpu, kernels):
    arrived = np.zeros(1, "int32")
    sleeping, spinning, waiting, faulty = (cpu.create_stream(0) for _ in range(4))
    earlier = finish(cpu, faulty)
    cpu.launch(sleeping, launch(kernels["hibernate"]))
    cpu.launch(spinning, launch(kernels["meet"], arrived, 99))
    cpu.wait(waiting, cpu.record(spinning))
    events = [cpu.record(stream) for stream in (sleeping, spinning, waiting)]
    cpu.launch(faulty, launch(kernels["trap"]))
    for event in events:
        cpu.block_on(event)
        with pytest.raises(DeviceLostError, match="trap"):
            cpu.query(event)
    with pytest.raises(DeviceLostError):
        cpu.record(faulty)
    assert cpu.query(earlier)
    cpu.quiesce()
    other = CpuPlatform().open(cpu.devices)
    stream, x = other.create_stream(0), np.zeros(1, "int32")
    other.launch(stream, launch(kernels["add"], x, 5, 1))
    finish(other, stream)
    other.close()
    assert x[0] == 5


def test_source_compiles_and_machine_code_does_not_load(cpu):
    library = cpu.compile(0, Program(shared.SOURCE, shared.NAMES))
    spellings = [parameter.spelling for parameter in library.functions["saxpy"].parameters]
    assert spellings == ["float", "const float*", "float*", "int"]
    library.unload()
    with pytest.raises(CompileError, match="cannot run a cubin"):
        cpu.load(0, b"\x7fELF")


def run_script(body):
    script = (
        f"from tests.backends.test_cpu_streams import *\nk = load(SOURCE, *NAMES).functions\n{body}"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)


def test_the_interpreter_exits_while_a_kernel_spins():
    done = run_script("""
cpu = CpuPlatform().open(CpuPlatform().devices())
arrived = view(cpu.allocate_host(4), 1)
arrived[0] = 0
cpu.launch(cpu.create_stream(0), launch(k["meet"], arrived, 99, grid=2))
while not arrived[0]:
    pass""")
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_signal_outside_a_kernel_keeps_its_usual_effect():
    done = run_script("""
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.raise_signal(signal.SIGFPE)""")
    assert done.returncode == -signal.SIGFPE
