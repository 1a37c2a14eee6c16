"""The CUDA and HIP back ends, through the real bindings and compilers, over the stand-in drivers.

A test fails if it breaks a driver's rule or leaves a handle behind.
"""

import contextlib
import ctypes
import itertools
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamsched._backends.commands import HOST, Copy, Fill, Launch
from streamsched._backends.cuda import CudaPlatform
from streamsched._backends.cuda.library import CudaLibrary
from streamsched._backends.hip import HipPlatform
from streamsched._compile import Program
from streamsched._compile.image import Image
from streamsched._errors import CompileError, DeviceError, DeviceLostError, OutOfMemoryError
from tests import kernels, standin

from .gpu_support import build, cache_folder  # noqa: F401

ONE = (1, 1, 1)


class Rig:
    """An open back end with its first device bound, which gives back what a test takes."""

    def __init__(self, platform, devices, stack):
        self.backend = backend = platform.open(devices)
        self.stack = stack
        stack.callback(backend.close)
        stack.enter_context(backend.bound(0))
        self.stream = self.new_stream()

    def on(self, device, method, *args):
        with self.backend.bound(device):
            return method(*args)

    def new_stream(self, device=0):
        stream = self.on(device, self.backend.create_stream, device)
        self.stack.callback(self.on, device, self.backend.destroy_stream, stream)
        return stream

    def allocate(self, nbytes, device=0):
        address = self.on(device, self.backend.allocate, device, nbytes)
        self.stack.callback(self.on, device, self.backend.free, device, address)
        return address

    def pinned(self, values):
        address = self.backend.allocate_host(values.nbytes)
        self.stack.callback(self.backend.free_host, address)
        array = np.frombuffer((ctypes.c_char * values.nbytes).from_address(address), values.dtype)
        array[:] = values.ravel()
        return array.reshape(values.shape)

    def keep(self, library):
        self.stack.callback(library.unload)
        return library

    def compile(self, source, *names):
        return self.keep(self.backend.compile(0, Program(source, names)))

    def finish(self, stream=None, timed=False):
        event = self.backend.record(stream or self.stream, timed)
        while not self.backend.query(event):
            time.sleep(0)
        return event

    def read(self, address, count, dtype="int32"):
        host = self.pinned(np.zeros(count, dtype))
        self.backend.copy(self.stream, Copy(host.ctypes.data, HOST, address, 0, host.nbytes))
        self.finish()
        return host.tolist()


@pytest.fixture(params=["cuda", "hip"])
def vendor(request):
    return request.param


@pytest.fixture
def control(vendor):
    control = standin.install(vendor)
    control.reset()
    yield control
    try:
        control.check()
        assert control.live() == {}
    finally:
        control.reset()


@pytest.fixture
def platform(vendor, control):
    return CudaPlatform() if vendor == "cuda" else HipPlatform()


@pytest.fixture
def rig(platform):
    with contextlib.ExitStack() as stack:
        yield Rig(platform, platform.devices(), stack)


def add(function, address, value, count):
    return Launch(function, ONE, (count, 1, 1), 0, struct.pack("Pii", address, value, count))


def no_last_error(control):
    return control.vendor == "cuda" or control.last_error() == 0


# Devices and threads


def test_listing_describes_devices_and_touches_none(vendor, control, platform):
    control.set(memory_size=1 << 30)
    first, second = platform.devices()
    assert (str(first), str(second)) == (f"{vendor}:0", f"{vendor}:1")
    assert first.arch.startswith("sm_86" if vendor == "cuda" else "gfx90a")
    assert first.name.isprintable() and first.name.strip()
    assert first.pci_bus_id != second.pci_bus_id
    assert first.total_memory == 1 << 30
    assert first.limits.warp_size == (32 if vendor == "cuda" else 64)
    assert first.limits.max_block[0] == first.limits.max_threads_per_block == 1024
    assert control.touched() == []


def test_only_the_opened_device_is_touched_and_the_caller_keeps_its_own(control, platform):
    before = control.current_device()
    with contextlib.ExitStack() as stack:
        rig = Rig(platform, platform.devices()[1:], stack)
        assert control.current_device() == 1
        address = rig.allocate(4)
        rig.backend.fill(rig.stream, Fill(address, 7, 4, 1))
        assert rig.read(address, 1) == [7]
    assert control.current_device() == before
    assert control.touched() == [1]


def test_binding_nests_and_is_free_when_already_bound(control, rig):
    with rig.backend.bound(1):
        control.clear_counts()
        with rig.backend.bound(1):
            assert not any("Set" in call for call in control.calls())
        with rig.backend.bound(0):
            assert control.current_device() == 0
        assert control.current_device() == 1


def test_another_threads_global_capture_survives_us(vendor, rig):
    api = rig.backend.driver.api
    if vendor == "cuda":
        begin, end, mode = api.cuStreamBeginCapture, api.cuStreamEndCapture, api.CUstreamCaptureMode
    else:
        begin, end = api.hipStreamBeginCapture, api.hipStreamEndCapture
        mode = api.hipStreamCaptureMode
    captured = rig.new_stream().handle
    with ThreadPoolExecutor(1) as other:
        assert other.submit(rig.on, 0, begin, captured, mode(0)).result()[0] == 0
        try:
            assert len(rig.read(rig.allocate(4), 1)) == 1
        finally:
            status, graph = other.submit(rig.on, 0, end, captured).result()
    assert status == 0
    rig.backend.driver.calls.graph_destroy(graph)
    # This thread is the user's, so it must not stay in relaxed mode.
    driver = rig.backend.driver
    mode = driver.exchange_capture_mode(driver.relaxed_mode)
    driver.exchange_capture_mode(mode)
    assert mode == 0


def test_an_adopted_thread_queries_with_one_call(control, rig):
    event = rig.finish()

    def poll():
        rig.backend.adopt_thread()
        with rig.backend.bound(0):
            control.clear_counts()
            assert rig.backend.query(event)
            return control.calls()

    with ThreadPoolExecutor(1) as ours:
        assert len(ours.submit(poll).result()) == 1


# Streams and events


def test_a_wait_orders_one_stream_after_another_and_polling_leaves_no_error(control, rig):
    other = rig.new_stream(1)
    with control.held(rig.backend.stream_handle(rig.stream)):
        first = rig.backend.record(rig.stream)
        rig.on(1, rig.backend.wait, other, first)
        second = rig.on(1, rig.backend.record, other)
        assert not rig.on(1, rig.backend.query, second)
        assert no_last_error(control)
    rig.on(1, rig.finish, other)
    assert rig.backend.query(first)


def test_our_streams_ignore_the_legacy_stream_and_foreign_defaults_follow_it(control, rig):
    with control.held(control.LEGACY):
        events = [rig.backend.record(rig.backend.foreign_stream(0, n)) for n in (0, 1, 2)]
        rig.finish()
        assert not any(map(rig.backend.query, events))
    control.drain()
    assert all(map(rig.backend.query, events))


def test_recycled_events_are_used_again(control, rig):
    control.clear_counts()
    for _ in range(200):
        rig.backend.recycle(rig.finish())
    assert not any("EventCreate" in call for call in control.calls())


def test_timed_events_measure_seconds(control, rig):
    function = rig.compile(kernels.SOURCE, "add").functions["add"]
    command = add(function, rig.allocate(4), 1, 1)
    control.set(mode="timed", kernel_seconds=0.02)
    start = rig.backend.record(rig.stream, timed=True)
    rig.backend.launch(rig.stream, command)
    elapsed = rig.backend.elapsed(start, rig.finish(timed=True))
    # The bounds only tell seconds from milliseconds.
    assert 0.019 < elapsed < 19


def test_foreign_streams_and_addresses_are_traced_to_their_device(platform, rig):
    handle, address = rig.backend.stream_handle(rig.new_stream(1)), rig.allocate(256, 1)
    assert rig.backend.device_of_stream(handle) == platform.device_of_stream(handle).index == 1
    assert rig.backend.device_of_stream(1) is None
    assert rig.backend.device_of_address(address + 8) == 1
    host = np.zeros(4)
    assert rig.backend.device_of_address(host.ctypes.data) is None
    assert rig.backend.device_of_address(rig.pinned(host).ctypes.data) is None
    narrow = Rig(platform, platform.devices()[:1], rig.stack).backend
    assert narrow.device_of_address(address) is None
    with pytest.raises(ValueError, match="create it on"):
        narrow.device_of_stream(handle)


# Commands


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_fill_may_set_the_top_bit(rig, size):
    address, value = rig.allocate(3 * size), 2 ** (8 * size) - 2
    rig.backend.fill(rig.stream, Fill(address, value, size, 3))
    assert rig.read(address, 3, f"u{size}") == [value] * 3


@pytest.mark.parametrize("height", [1, 5])
def test_copies_with_odd_pitches_go_every_way(control, rig, height):
    assert rig.backend.connect(0, 1) and rig.backend.connect(0, 1)
    values = rig.pinned(np.arange(height * 7, dtype="uint8").reshape(height, 7))
    result = rig.pinned(np.zeros((height, 3), "uint8"))
    hops = [(values.ctypes.data, HOST, 7)]
    hops += [
        (rig.allocate(100, at), at, pitch) for at, pitch in ((0, 11), (0, 13), (1, 5), (0, 17))
    ]
    hops += [(result.ctypes.data, HOST, 3)]
    for (src, src_at, src_pitch), (dst, dst_at, dst_pitch) in itertools.pairwise(hops):
        rig.backend.copy(
            rig.stream, Copy(dst, dst_at, src, src_at, 3, height, dst_pitch, src_pitch)
        )
    rig.finish()
    assert result.tolist() == values[:, :3].tolist()
    assert no_last_error(control)


def test_devices_without_peer_access_do_not_connect(control, rig):
    control.set(peer_access=0)
    assert not rig.backend.connect(0, 1)


def test_queued_launches_keep_their_own_arguments(control, rig):
    function = rig.compile(kernels.SOURCE, "add").functions["add"]
    address = rig.allocate(8)
    with control.held():
        rig.backend.fill(rig.stream, Fill(address, 0, 4, 2))
        for value in (1, 10, 100):
            rig.backend.launch(rig.stream, add(function, address, value, 2))
    assert rig.read(address, 2) == [111, 111]


def test_a_kernel_may_use_all_the_shared_memory(rig):
    source = """
        __global__ void k(int* x, int last) {
            extern __shared__ int tile[];
            tile[last] = 5;
            __syncthreads();
            *x = tile[last];
        }
    """
    function = rig.compile(source, "k").functions["k"]
    function.set_cache_config("shared")
    address, size = rig.allocate(4), rig.backend.devices[0].limits.max_shared_memory
    assert size > 48 * 1024
    arguments = struct.pack("Pi", address, size // 4 - 1)
    rig.backend.launch(rig.stream, Launch(function, ONE, ONE, size, arguments))
    assert rig.read(address, 1) == [5]


def test_a_graph_follows_its_edges_on_every_launch(control, rig):
    control.set(mode="unkind")
    function = rig.compile(kernels.SOURCE, "add").functions["add"]
    address = rig.allocate(24)
    values = rig.pinned(np.array([1, 2, 3], "int32"))
    result = rig.pinned(np.zeros((2, 2), "int32"))
    nodes = [
        (Copy(address, 0, values.ctypes.data, HOST, 12), []),
        (Fill(address + 12, 50, 4, 3), []),
        (add(function, address, 100, 6), [0, 1, 0]),
        (Copy(result.ctypes.data, HOST, address, 0, 8, 2, 8, 12), [2]),
    ]
    graph = rig.backend.create_graph(0, nodes)
    rig.stack.callback(rig.backend.destroy_graph, graph)
    for first in (1, 7):
        values[0] = first
        rig.backend.launch_graph(rig.stream, graph)
        rig.finish()
        assert result.tolist() == [[100 + first, 102], [150, 150]]


# Modules


def test_globals_go_by_their_cpp_names(rig):
    source = """
        namespace filter { __constant__ int taps[3]; }
        __device__ int total;
        __global__ void k() { total = filter::taps[0] + filter::taps[2]; }
    """
    library = rig.compile(source, "k")
    address, size = library.symbol("filter::taps")
    assert size == 12
    rig.backend.fill(rig.stream, Fill(address, 21, 4, 3))
    rig.backend.launch(rig.stream, Launch(library.functions["k"], ONE, ONE, 0, b""))
    assert rig.read(library.symbol("total")[0], 1) == [42]
    with pytest.raises(ValueError, match=r"no global named 'taps'; it has filter::taps, total$"):
        library.symbol("taps")


def test_a_linked_function_runs(rig):
    caller = "extern __device__ int twice(int);\n__global__ void k(int* x) { *x = twice(21); }"
    program = Program(caller, ("k",), link=("__device__ int twice(int x) { return 2 * x; }",))
    function = rig.keep(rig.backend.compile(0, program)).functions["k"]
    address = rig.allocate(4)
    rig.backend.launch(rig.stream, Launch(function, ONE, ONE, 0, struct.pack("P", address)))
    assert rig.read(address, 1) == [42]


def test_a_loaded_image_has_untyped_kernels_that_run(rig):
    image = build(rig.backend.devices[0].arch, kernels.SOURCE, *kernels.NAMES).image
    functions = rig.keep(rig.backend.load(0, image.data)).functions
    assert set(functions) == {*kernels.NAMES, *image.kernels}
    layout = [(p.kind, p.offset, p.size) for p in functions["add"].parameters]
    assert layout == [("untyped", 0, 8), ("untyped", 8, 4), ("untyped", 12, 4)]
    address = rig.allocate(4)
    rig.backend.fill(rig.stream, Fill(address, 1, 4, 1))
    rig.backend.launch(rig.stream, add(functions["add"], address, 2, 1))
    assert rig.read(address, 1) == [3]


@pytest.mark.parametrize("vendor", ["cuda"])
@pytest.mark.parametrize("form", ["ptx", "opaque"])
def test_ptx_and_opaque_images_give_up_their_kernels_and_globals(rig, form):
    source = "__device__ int total[2];\n__global__ void k(char, double) { total[1] = 1; }"
    options = ("-arch=compute_80",) if form == "ptx" else ()
    data = build("sm_86", source, "k", options=options).image.data
    if form == "ptx":
        library = rig.keep(rig.backend.load(0, data))
    else:
        # As for a compressed fatbin, only the driver can say what is inside.
        library = rig.keep(CudaLibrary(rig.backend, 0, Image(data, (), (), opaque=True)))
    assert [(p.offset, p.size) for p in library.functions["k"].parameters] == [(0, 1), (8, 8)]
    assert library.symbol("total")[1] == 8


def test_an_image_for_another_architecture_is_refused(vendor, rig):
    image = build("sm_120" if vendor == "cuda" else "gfx1100", kernels.SOURCE).image
    with pytest.raises(CompileError, match="build it for this device's architecture"):
        rig.backend.load(0, image.data)


def test_a_truncated_image_never_reaches_the_driver(control, rig):
    image = build(rig.backend.devices[0].arch, kernels.SOURCE).image
    control.clear_counts()
    with pytest.raises(CompileError, match="cut short"):
        rig.backend.load(0, image.data[:-100])
    assert control.calls() == []


# Failures


@pytest.mark.parametrize("nbytes", [1 << 50, 1 << 70])
def test_a_refused_allocation_gives_its_size(control, rig, nbytes):
    with pytest.raises(OutOfMemoryError, match=f"{nbytes:,} bytes on .*:0"):
        rig.backend.allocate(0, nbytes)
    assert no_last_error(control)


def test_a_fault_is_a_lost_device(control, platform):
    backend = platform.open(platform.devices()[:1])
    with backend.bound(0):
        stream = backend.create_stream(0)
        control.hold()
        event = backend.record(stream)
        control.fault(700)
        with pytest.raises(DeviceLostError, match="700"):
            backend.query(event)
        backend.quiesce()
    with contextlib.suppress(DeviceLostError):
        backend.close()
    control.check()
    control.reset()


def test_a_launch_failure_ends_a_cuda_device_but_not_a_hip_one(vendor, control, rig):
    function = rig.compile(kernels.SOURCE, "add").functions["add"]
    command = add(function, rig.allocate(4), 1, 1)
    control.fail_call(
        name="cuLaunchKernel" if vendor == "cuda" else "hipModuleLaunchKernel", code=719
    )
    with pytest.raises(DeviceError) as caught:
        rig.backend.launch(rig.stream, command)
    assert isinstance(caught.value, DeviceLostError) == (vendor == "cuda")


@pytest.mark.parametrize("action", ["open", "compile", "graph", "stream", "device", "host"])
def test_a_call_that_fails_midway_leaves_no_handle(control, platform, rig, action):
    backend, devices = rig.backend, platform.devices()
    program = Program(kernels.SOURCE, ("add",))
    nodes = [(Fill(rig.allocate(4), 0, 4, 1), []), (Fill(rig.allocate(4), 0, 4, 1), [0])]
    make, give_back = {
        "open": (lambda: platform.open(devices), lambda opened: opened.close()),
        "compile": (lambda: backend.compile(0, program), lambda library: library.unload()),
        "graph": (lambda: backend.create_graph(0, nodes), backend.destroy_graph),
        "stream": (lambda: backend.create_stream(0), backend.destroy_stream),
        "device": (lambda: backend.allocate(0, 4), lambda address: backend.free(0, address)),
        "host": (lambda: backend.allocate_host(4), backend.free_host),
    }[action]
    control.clear_counts()
    made = make()
    calls = control.calls()
    give_back(made)
    before = control.live()

    def attempt(number):
        with backend.bound(0):
            control.fail_call(number)
            with pytest.raises(DeviceError):
                make()

    for number in range(1, len(calls) + 1):
        # A failed restore leaves its thread changed, so each attempt has a thread of its own.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(attempt, number).result()
        assert control.live() == before, calls[number - 1]
