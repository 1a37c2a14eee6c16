"""The simulator's order, clock and controls."""

import subprocess
import sys
import threading
import tracemalloc

import pytest

from streamsched._backends.commands import HOST, Copy, Fill
from streamsched._compile import Program
from streamsched._errors import DeviceError, DeviceLostError, HazardError
from streamsched.testing import CostModel, Simulator

from .. import kernels as shared
from .host import launch, view

SOURCE = (
    shared.SOURCE
    + """
__global__ void nap(unsigned ns) { __nanosleep(ns); }
__global__ void trap() { __trap(); }
"""
)
NAMES = *shared.NAMES, "nap", "trap"


def open_all(sim):
    return sim._platform.open(sim.devices)


def compile_all(backend):
    return backend.compile(0, Program(SOURCE, NAMES)).functions


def drain(backend):
    while backend.step():
        pass


def order_of(seed):
    sim, order = Simulator(seed), []
    streams = [sim.stream() for _ in range(3)]
    for number in range(6):
        streams[number % 3].call(order.append, number)
    drain(open_all(sim))
    return tuple(order)


def test_a_seed_fixes_the_order_and_seeds_reach_every_legal_one():
    orders = [order_of(seed) for seed in range(3000)]
    assert orders[:20] == [order_of(seed) for seed in range(20)]
    assert all(order.index(n) < order.index(n + 3) for order in orders for n in range(3))
    assert len(set(orders)) == 90


@pytest.mark.parametrize("seed", range(5))
def test_real_kernels_follow_waits_across_devices(seed):
    backend = open_all(Simulator(seed, devices=2))
    add = compile_all(backend)["add"]
    first, second = backend.create_stream(0), backend.create_stream(1)
    x, y, out = backend.allocate(0, 16), backend.allocate(1, 16), backend.allocate_host(16)
    assert backend.connect(1, 0)
    backend.fill(first, Fill(x, 2, 4, 4))
    backend.launch(first, launch(add, x, 5, 3, block=4, touches=((x, 16, True),)))
    backend.wait(second, backend.record(first))
    backend.copy(second, Copy(y, 1, x, 0, 16))
    backend.copy(second, Copy(out, HOST, y, 1, 16))
    done = backend.record(second)
    assert not backend.query(done)
    drain(backend)
    assert backend.query(done)
    assert view(out, 4).tolist() == [7, 7, 7, 2]


def test_peer_copies_need_peer_access():
    sim = Simulator(devices=2)
    sim._platform.peer_access = False
    backend = open_all(sim)
    assert not backend.connect(0, 1)
    copy = Copy(backend.allocate(1, 8), 1, backend.allocate(0, 8), 0, 8)
    with pytest.raises(DeviceError, match="sim:0 has no access to sim:1"):
        backend.copy(backend.create_stream(0), copy)


def test_nothing_completes_until_the_outermost_hold_ends():
    sim, calls = Simulator(), []
    backend, stream = open_all(sim), sim.stream()
    with sim.hold():
        with sim.hold():
            stream.call(calls.append, 1)
        assert not backend.step()
        with pytest.raises(RuntimeError, match="held"):
            stream.synchronize()
        assert (calls, stream.idle, sim.now) == ([], False, 0)
    stream.synchronize()
    assert (calls, stream.idle) == ([1], True)


def test_failing_works_while_held():
    sim = Simulator()
    backend = open_all(sim)
    stream, x = backend.create_stream(0), backend.allocate(0, 4)
    backend.fill(stream, Fill(x, 0, 4, 1))
    event = backend.record(stream)
    with sim.hold():
        sim.fail()
        for call in (backend.step, lambda: backend.query(event), lambda: backend.record(stream)):
            with pytest.raises(DeviceLostError):
                call()
    backend.free(0, x)
    assert backend.memory_info(0)[0] == sim.devices[0].total_memory


def test_a_trap_faults_the_device_and_ends_a_spinning_kernel():
    before = set(threading.enumerate())
    backend = open_all(Simulator())
    kernels, flag = compile_all(backend), backend.allocate_host(8)
    view(flag, 2)[:] = 0
    backend.launch(backend.create_stream(0), launch(kernels["gate"], flag, flag + 4))
    assert not backend.step()
    backend.launch(backend.create_stream(0), launch(kernels["trap"]))
    with pytest.raises(DeviceLostError, match="trap"):
        backend.step()
    backend.quiesce()
    assert set(threading.enumerate()) <= before


def test_an_exception_in_a_foreign_call_faults_the_device():
    stream = Simulator().stream()
    stream.call(divmod, 1, 0)
    with pytest.raises(DeviceLostError, match="ZeroDivisionError"):
        stream.synchronize()


def test_a_kernel_that_waits_for_the_host_stalls_only_its_stream():
    backend = open_all(Simulator())
    gate, flag = compile_all(backend)["gate"], backend.allocate_host(8)
    view(flag, 2)[:] = 0
    held, free = backend.create_stream(0), backend.create_stream(0)
    backend.launch(held, launch(gate, flag, flag + 4))
    events = [backend.record(held), backend.record(free)]
    drain(backend)
    assert [backend.query(event) for event in events] == [False, True]
    view(flag, 2)[0] = 1
    other_thread = threading.Thread(target=backend.step)
    other_thread.start()
    other_thread.join()
    assert backend.query(events[0])
    assert view(flag, 2)[1] == 1


def test_a_module_cannot_be_unloaded_under_its_kernel():
    backend = open_all(Simulator())
    library = backend.compile(0, Program(SOURCE, NAMES))
    backend.launch(backend.create_stream(0), launch(library.functions["nap"], 1))
    with pytest.raises(HazardError, match="nap"):
        library.unload()
    drain(backend)
    library.unload()


def test_foreign_streams_can_be_recorded_on_waited_for_and_adopted():
    sim = Simulator(devices=2)
    backend, theirs, calls = sim._platform.open(sim.devices[1:]), sim.stream(1), []
    ours, handle = backend.create_stream(0), theirs.__cuda_stream__()[1]
    assert backend.device_of_stream(handle) == 0
    theirs.delay(60)
    backend.wait(ours, backend.record(backend.foreign_stream(0, handle)))
    sim.stream(adopt=backend.stream_handle(ours)).call(lambda: calls.append(sim.now))
    drain(backend)
    assert calls == [pytest.approx(60, abs=0.01)]
    elsewhere = sim.stream(0)
    for unknown in (elsewhere.handle, 12345):
        with pytest.raises(ValueError, match="stream"):
            backend.device_of_stream(unknown)


def end_times(backend, commands):
    """Put each command on a stream of its own, and return when each ended."""
    streams = [backend.create_stream(0) for _ in commands]
    start, ends = backend.record(streams[0], True), []
    for stream, command in zip(streams, commands, strict=True):
        backend.enqueue(stream, command)
        ends.append(backend.record(stream, True))
    drain(backend)
    return [backend.elapsed(start, end) for end in ends]


def test_kernels_share_the_compute_streams_and_sleep_in_virtual_time():
    cost = CostModel(compute_streams=2, launch_latency=0.5, wake_latency=0.25, kernel_duration=1)
    sim = Simulator(cost=cost)
    backend = open_all(sim)
    nap = launch(compile_all(backend)["nap"], 4_000_000_000, grid=100, block=64)
    assert end_times(backend, [nap] * 3) == [5.5, 5.5, 10.5]
    assert sim.now == backend.now() == 10.75


def test_a_kernels_duration_can_depend_on_its_launch():
    seen = []
    cost = CostModel(launch_latency=0, kernel_duration=lambda *given: seen.append(given) or 3)
    backend = open_all(Simulator(cost=cost))
    saxpy = launch(compile_all(backend)["saxpy"], 1.5, 16, 32, 0, grid=2, block=(4, 2))
    assert end_times(backend, [saxpy]) == [3]
    assert seen == [("saxpy", (2, 1, 1), (4, 2, 1), (1.5, 16, 32, 0))]


def test_each_direction_has_one_copy_engine():
    cost = CostModel(upload_bandwidth=100, download_bandwidth=50, launch_latency=0)
    backend = open_all(Simulator(cost=cost))
    host, device = backend.allocate_host(400), backend.allocate(0, 400)
    uploads = [Copy(device + at, 0, host + at, HOST, 100) for at in (0, 100)]
    downloads = [Copy(host + at, HOST, device + at, 0, 100) for at in (200, 300)]
    assert end_times(backend, uploads + downloads) == [1, 2, 2, 4]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Simulator(devices=0),
        lambda: Simulator(seed=None),
        lambda: Simulator(cost=1),
        lambda: Simulator().stream(1),
        lambda: Simulator().stream().delay(-1),
        lambda: Simulator().stream().call(None),
        lambda: CostModel(compute_streams=0),
        lambda: CostModel(upload_bandwidth=0),
        lambda: CostModel(kernel_duration=float("nan")),
    ],
)
def test_a_bad_setting_is_refused_at_the_call(mistake):
    with pytest.raises((TypeError, ValueError)):
        mistake()


def test_memory_stays_flat_over_many_operations_and_streams():
    backend = open_all(Simulator())
    x, ours = backend.allocate(0, 1 << 20), backend.create_stream(0)

    def work(addresses):
        for address in addresses:
            stream = backend.create_stream(0)
            backend.fill(stream, Fill(address, 0, 4, 1))
            backend.wait(ours, backend.record(stream))
            event = backend.record(ours)
            drain(backend)
            assert backend.query(event)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = work(range(x, x + 2000, 4)), work(range(x + 2000, x + 14000, 4))
    finally:
        tracemalloc.stop()
    assert late - early < 20_000


def test_the_testing_kit_does_not_import_pytest():
    script = "import sys, streamsched.testing; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
