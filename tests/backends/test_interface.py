"""What `Backend` promises, on every back end, with no scheduler above it."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from streamsched._backends.commands import HOST, Copy, Fill, Launch
from streamsched._backends.cpu import CpuPlatform
from streamsched._backends.cuda import CudaPlatform
from streamsched._backends.hip import HipPlatform
from streamsched._compile import Program
from streamsched._compile.cuda.compiler import Nvrtc
from streamsched._compile.hip.compiler import Hiprtc
from streamsched._errors import CompileError, DeviceError, DeviceLostError, OutOfMemoryError
from tests import opencl, standin
from tests.kernels import NAMES, SOURCE

GPUS = ["cuda", "hip"]
CUDA_CPP = ["cpu", *GPUS]
everywhere = pytest.mark.parametrize("rig", [*CUDA_CPP, "opencl"], indirect=True)
on_cuda_cpp = pytest.mark.parametrize("rig", CUDA_CPP, indirect=True)
on_gpus = pytest.mark.parametrize("rig", GPUS, indirect=True)


class Rig:
    """An open back end with device 0 bound. It gives back everything that it made."""

    def __init__(self, devices, control, stack):
        self.control = control
        self.stack = stack
        self.backend = backend = devices[0]._platform.open(devices)
        stack.callback(backend.close)
        stack.enter_context(backend.bound(0))
        self._kernels = None

    def _later(self, device, call, *args):
        def give_back():
            with self.backend.bound(device):
                call(*args)

        self.stack.callback(give_back)

    def stream(self, device=0):
        stream = self.backend.create_stream(device)
        self._later(device, self.backend.destroy_stream, stream)
        return stream

    def memory(self, nbytes, device=0):
        address = self.backend.allocate(device, nbytes)
        self._later(device, self.backend.free, device, address)
        return address

    def pinned(self, values, dtype="int32"):
        values = np.asarray(values, dtype)
        address = self.backend.allocate_host(values.nbytes)
        self._later(0, self.backend.free_host, address)
        array = np.frombuffer((ctypes.c_char * values.nbytes).from_address(address), dtype)
        array[:] = values.ravel()
        return array

    def keep(self, library):
        self._later(0, library.unload)
        return library

    def compile(self, source, *names, **more):
        return self.keep(self.backend.compile(0, Program(source, names, **more)))

    @property
    def kernels(self):
        if self._kernels is None:
            self._kernels = self.compile(SOURCE, *NAMES).functions
        return self._kernels

    def record(self, stream, timed=False):
        event = self.backend.record(stream, timed)
        self.stack.callback(self.backend.recycle, event)
        return event

    def finish(self, stream, timed=False):
        event = self.record(stream, timed)
        while not self.backend.query(event):
            if self.backend.can_block:
                self.backend.block_on(event)
        return event

    def upload(self, stream, values, dtype="int32"):
        host = self.pinned(values, dtype)
        address = self.memory(host.nbytes)
        self.backend.copy(stream, Copy(address, 0, host.ctypes.data, HOST, host.nbytes))
        self.finish(stream)
        return address

    def download(self, stream, address, count, dtype="int32", device=0):
        host = self.pinned(np.zeros(count), dtype)
        self.backend.copy(stream, Copy(host.ctypes.data, HOST, address, device, host.nbytes))
        self.finish(stream)
        return host.tolist()

    @contextmanager
    def gate(self, stream, out):
        """Keep a stream busy inside the block. Afterwards, `out[0]` goes up by 1."""
        flag = self.pinned([0])
        self.backend.launch(stream, launch(self.kernels["gate"], flag.ctypes.data, out))
        try:
            yield
        finally:
            flag[0] = 1


def launch(function, *values, grid=1, block=1, shared_memory=0):
    packed = b""
    for parameter, value in zip(function.parameters, values, strict=True):
        packed = packed.ljust(parameter.offset, b"\0")
        if isinstance(value, float):
            packed += struct.pack("f", value)
        else:
            packed += value.to_bytes(parameter.size, "little")
    return Launch(function, (grid, 1, 1), (block, 1, 1), shared_memory, packed)


@pytest.fixture
def rig(request):
    control = None
    if request.param == "cpu":
        devices = [CpuPlatform().device(index) for index in (0, 1)]
    elif request.param == "opencl":
        devices = [opencl.device()]
    else:
        control = standin.install(request.param)
        control.reset("unkind")
        devices = {"cuda": CudaPlatform, "hip": HipPlatform}[request.param]().devices()
    with ExitStack() as stack:
        yield Rig(devices, control, stack)
    if control:
        control.check()
        assert control.live() == {}
        assert control.current_device() == (0 if control.vendor == "hip" else None)


@everywhere
def test_a_kernel_takes_scalars_and_addresses_inside_an_allocation(rig):
    stream = rig.stream()
    x, y = rig.upload(stream, range(8), "float32"), rig.upload(stream, [1] * 8, "float32")
    rig.backend.launch(stream, launch(rig.kernels["saxpy"], 2.0, x + 4, y + 12, 3, grid=2, block=2))
    assert rig.download(stream, y, 8, "float32") == [1, 1, 1, 3, 5, 7, 1, 1]


@everywhere
def test_the_compiler_reports_parameter_types(rig):
    found = [
        (p.kind, p.spelling, p.offset, p.size, p.dtype, p.const)
        for p in rig.kernels["saxpy"].parameters
    ]
    assert found == [
        ("scalar", "float", 0, 4, "float32", False),
        ("pointer", "const float*", 8, 8, "float32", True),
        ("pointer", "float*", 16, 8, "float32", False),
        ("scalar", "int", 24, 4, "int32", False),
    ]


@everywhere
def test_commands_on_one_stream_run_in_order(rig):
    stream = rig.stream()
    x, one = rig.upload(stream, [0]), rig.upload(stream, [1])
    expected = 0
    for value in range(10):
        rig.backend.enqueue(stream, Fill(one, value, 4, 1))
        rig.backend.enqueue(stream, launch(rig.kernels["mix"], x, one, one, 1))
        expected = 3 * expected + 12 * value + 1
    assert rig.download(stream, x, 1) == [expected]


@everywhere
@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_fill_sets_only_its_elements(rig, size):
    stream, dtype, value = rig.stream(), f"u{size}", 256**size - 2
    x = rig.upload(stream, [0] * 5, dtype)
    rig.backend.fill(stream, Fill(x + size, value, size, 3))
    assert rig.download(stream, x, 5, dtype) == [0, value, value, value, 0]


@everywhere
def test_pitched_copies_go_in_every_direction(rig):
    stream, copy = rig.stream(), rig.backend.copy
    source, result = rig.pinned(range(12)), rig.pinned([-1] * 9)
    x = rig.memory(256)
    copy(stream, Copy(x, 0, source.ctypes.data + 4, HOST, 8, 3, 32, 16))
    copy(stream, Copy(x + 8, 0, x, 0, 8, 3, 32, 32))
    copy(stream, Copy(result.ctypes.data, HOST, x + 8, 0, 8, 3, 12, 32))
    rig.finish(stream)
    assert result.tolist() == [1, 2, -1, 5, 6, -1, 9, 10, -1]


@everywhere
def test_a_busy_stream_holds_up_only_the_streams_that_wait_for_it(rig):
    backend, add = rig.backend, rig.kernels["add"]
    busy, waiting, free = rig.stream(), rig.stream(), rig.stream()
    x, seen = rig.upload(free, [0, 0]), rig.pinned([-1])
    with rig.gate(busy, x):
        event = rig.record(busy)
        backend.wait(waiting, event)
        backend.copy(waiting, Copy(seen.ctypes.data, HOST, x, 0, 4))
        behind = rig.record(waiting)
        backend.launch(free, launch(add, x + 4, 5, 1))
        rig.finish(free)
        assert (backend.query(event), backend.query(behind), seen[0]) == (False, False, -1)
    rig.finish(waiting)
    assert (seen[0], rig.download(free, x, 2)) == (1, [1, 5])


@everywhere
def test_many_streams_can_be_busy_at_once(rig):
    *busy, free = (rig.stream() for _ in range(9))
    x = rig.upload(free, [0] * 9)
    flag = rig.pinned([0])
    for index, stream in enumerate(busy):
        rig.backend.launch(stream, launch(rig.kernels["gate"], flag.ctypes.data, x + 4 * index))
    rig.backend.launch(free, launch(rig.kernels["add"], x + 32, 2, 1))
    rig.finish(free)
    flag[0] = 1
    for stream in busy:
        rig.finish(stream)
    assert rig.download(free, x, 9) == [1] * 8 + [2]


@everywhere
def test_hundreds_of_commands_queue_behind_a_busy_kernel(rig):
    stream = rig.stream()
    x = rig.upload(stream, [0])
    with rig.gate(stream, x):
        for _ in range(998):
            rig.backend.launch(stream, launch(rig.kernels["add"], x, 1, 1))
    rig.finish(stream)
    assert rig.download(stream, x, 1) == [999]


@everywhere
def test_threads_launch_one_kernel_at_once(rig):
    streams, add = [rig.stream() for _ in range(3)], rig.kernels["add"]
    x = rig.upload(streams[0], [0, 0, 0])

    def work(index):
        rig.backend.adopt_thread()
        with rig.backend.bound(0):
            for _ in range(100):
                rig.backend.launch(streams[index], launch(add, x + 4 * index, index + 1, 1))
            rig.finish(streams[index])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert rig.download(streams[0], x, 3) == [100, 200, 300]


@everywhere
def test_elapsed_time_has_a_sign(rig):
    stream = rig.stream()
    start, end = rig.finish(stream, timed=True), rig.finish(stream, timed=True)
    assert rig.backend.elapsed(start, end) == -rig.backend.elapsed(end, start) > 0


@everywhere
def test_memory_is_aligned_counted_and_refused_when_there_is_too_little(rig):
    free, total = rig.backend.memory_info(0)
    assert rig.memory(1) % 256 == rig.memory(1 << 20) % 256 == 0
    assert rig.pinned([0]).ctypes.data % 256 == 0
    assert rig.backend.memory_info(0)[0] < free <= total
    with pytest.raises(OutOfMemoryError):
        rig.backend.allocate(0, 2 * total)


@everywhere
def test_bad_source_names_and_images_are_refused(rig):
    with pytest.raises(CompileError):
        rig.compile("__global__ void broken() { nonsense; }", "broken")
    with pytest.raises(CompileError, match="saxpy"):
        rig.compile(SOURCE, "absent")
    with pytest.raises(CompileError):
        rig.backend.load(0, b"not an image")


@on_cuda_cpp
def test_each_load_has_its_own_globals(rig):
    source = """
    namespace table { __constant__ int step[2] = {3, 4}; }
    __device__ int total = 10;
    template <int N> __global__ void count() { total += table::step[N]; }"""
    stream = rig.stream()
    first, second = (rig.compile(source, "count<1>") for _ in range(2))
    step, size = first.symbol("table::step")
    rig.backend.fill(stream, Fill(step + 4, 100, 4, 1))
    for library in (first, second):
        rig.backend.launch(stream, launch(library.functions["count<1>"]))
    totals = [rig.download(stream, library.symbol("total")[0], 1) for library in (first, second)]
    assert (size, totals) == (8, [[110], [14]])
    with pytest.raises(ValueError, match="total"):
        first.symbol("absent")


@on_cuda_cpp
def test_sources_link_and_take_options(rig):
    main = "__device__ int twice(int); __global__ void run(int* x) { *x = twice(*x) + EXTRA; }"
    other = "__device__ int twice(int x) { return 2 * x; }"
    run = rig.compile(main, "run", options=("-DEXTRA=1",), link=(other,)).functions["run"]
    stream = rig.stream()
    x = rig.upload(stream, [20])
    rig.backend.launch(stream, launch(run, x))
    assert rig.download(stream, x, 1) == [41]


@on_cuda_cpp
def test_a_kernel_can_have_all_the_shared_memory(rig):
    source = """
    __global__ void __launch_bounds__(64) swap(int* x, int last) {
        __shared__ int fixed[2];
        extern __shared__ int dynamic[];
        fixed[threadIdx.x] = dynamic[last - threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = fixed[1 - threadIdx.x] + dynamic[last - 1 + threadIdx.x];
    }"""
    stream, swap = rig.stream(), rig.compile(source, "swap").functions["swap"]
    assert swap.max_threads_per_block == 64
    assert swap.static_shared_memory >= 8
    size = rig.backend.devices[0].limits.max_shared_memory - swap.static_shared_memory
    x = rig.upload(stream, [1, 2])
    swap.set_cache_config("shared")
    rig.backend.launch(stream, launch(swap, x, size // 4 - 1, block=2, shared_memory=size))
    assert rig.download(stream, x, 2) == [4, 2]


@on_cuda_cpp
@pytest.mark.parametrize("rows", [1, 2])
def test_events_and_copies_cross_devices(rig, rows):
    backend, near = rig.backend, rig.stream()
    x = rig.upload(near, [1, 2])
    with backend.bound(1):
        far, y = rig.stream(1), rig.memory(8, 1)
        assert backend.connect(1, 0)
    with rig.gate(near, x):
        event = rig.record(near)
        with backend.bound(1):
            backend.wait(far, event)
            backend.copy(far, Copy(y, 1, x, 0, 8 // rows, rows, 4, 4))
    with backend.bound(1):
        assert rig.download(far, y, 2, device=1) == [2, 2]


@on_cuda_cpp
def test_a_trap_loses_the_device(rig):
    trap = rig.compile("__global__ void trap() { __trap(); }", "trap").functions["trap"]
    stream = rig.stream()
    rig.backend.launch(stream, launch(trap))
    with pytest.raises(DeviceLostError):
        rig.finish(stream)
    rig.backend.quiesce()
    if rig.control:
        rig.control.check()
        with pytest.raises(DeviceLostError):
            rig.stack.close()


@on_gpus
def test_devices_without_peer_access_do_not_connect(rig):
    rig.control.set(peer_access=False)
    assert not rig.backend.connect(0, 1)


@on_gpus
def test_a_graph_runs_every_kind_of_node_after_those_it_follows(rig):
    backend, stream = rig.backend, rig.stream()
    a, b, x, host = rig.memory(4), rig.memory(4), rig.upload(stream, [0, 0]), rig.pinned([2, 0, 0])
    nodes = [
        (Fill(a, 1, 4, 1), []),
        (Copy(b, 0, host.ctypes.data, HOST, 4), []),
        (launch(rig.kernels["mix"], x, a, b, 1), [0, 1]),
        (Copy(host.ctypes.data + 4, HOST, x, 0, 4, 2, 4, 4), [2]),
    ]
    graph = backend.create_graph(0, nodes)
    for _ in range(2):
        backend.launch_graph(stream, graph)
    rig.finish(stream)
    backend.destroy_graph(graph)
    assert host.tolist() == [2, 80, 0]


@pytest.mark.parametrize(
    ("rig", "options"),
    [("cuda", ()), ("cuda", ("-arch=compute_80",)), ("hip", ())],
    indirect=["rig"],
    ids=["cubin", "ptx", "code object"],
)
def test_a_loaded_image_has_sizes_and_no_types(rig, options):
    device = rig.backend.devices[0]
    compiler = {"cuda": Nvrtc, "hip": Hiprtc}[device.backend](device.arch)
    image = compiler.compile(Program(SOURCE, (), options)).image.data
    add, stream = rig.keep(rig.backend.load(0, image)).functions["add"], rig.stream()
    assert [(p.kind, p.size) for p in add.parameters] == [("untyped", n) for n in (8, 4, 4)]
    x = rig.upload(stream, [1])
    rig.backend.launch(stream, launch(add, x, 2, 1))
    assert rig.download(stream, x, 1) == [3]


@on_gpus
def test_streams_and_memory_of_other_libraries_are_traced_to_their_device(rig):
    backend = rig.backend
    with backend.bound(1):
        handle, address = backend.stream_handle(rig.stream(1)), rig.memory(8, 1)
    assert (backend.device_of_stream(handle), backend.device_of_address(address + 4)) == (1, 1)
    assert backend.device_of_address(np.zeros(1).ctypes.data) is None
    with backend.bound(1):
        with rig.control.held(handle):
            event = rig.record(backend.foreign_stream(1, handle))
            assert not backend.query(event)
        rig.control.drain()
        assert backend.query(event)
    if rig.control.vendor == "hip":
        assert rig.control.last_error() == 0


@on_gpus
def test_a_failed_driver_call_raises_and_leaves_no_handle(rig):
    backend, control, x = rig.backend, rig.control, rig.memory(4)

    def build_and_drop():
        library = backend.compile(0, Program(SOURCE, ("add",)))
        try:
            nodes = [(Fill(x, 0, 4, 1), []), (launch(library.functions["add"], x, 1, 1), [0])]
            backend.destroy_graph(backend.create_graph(0, nodes))
        finally:
            library.unload()

    before = control.live()
    control.clear_counts()
    build_and_drop()
    # These only read or set the thread's own state, which nothing can restore once they fail.
    local = ("CaptureMode", "GetCurrent", "GetDevice")
    counts = {name: n for name, n in control.counts().items() if not name.endswith(local)}
    assert len(counts) > 8
    for name, count in counts.items():
        for n in range(1, count + 1):
            control.fail_call(n, name=name)
            with pytest.raises(DeviceError):
                build_and_drop()
            assert (name, control.live()) == (name, before)
