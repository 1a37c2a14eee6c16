"""Modules and launches."""

from ctypes import byref, c_void_p

import pytest

from tests.raw import peek

SOURCE = """
__global__ void probe(int* out, int what) {
    if (what == 1) __trap();
    *out = warpSize;
}"""
BOUNDED = "__global__ void __launch_bounds__(64) bounded() {}"
MAX_DYNAMIC_SHARED = 8


def test_a_twin_runs(raw):
    out = raw.memory()
    assert raw.launch(raw.stream(), raw.kernel(SOURCE, "probe"), out, 0) == 0
    raw.control.drain()
    assert peek(out) == 32


def test_a_trap_is_a_sticky_fault(raw):
    stream = raw.stream()
    raw.launch(stream, raw.kernel(SOURCE, "probe"), raw.memory(), 1)
    assert raw.call("stream_sync", stream) == 719
    assert raw.call("allocate", byref(c_void_p()), 4) == 719


def test_a_kernel_that_is_given_freed_memory_faults(raw):
    stream, out = raw.stream(), raw.memory()
    raw.call("free", out)
    raw.launch(stream, raw.kernel(SOURCE, "probe"), out, 0)
    assert raw.call("stream_sync", stream) == 700
    assert raw.breaches() == ["freed memory"]


def test_a_kernel_runs_only_on_its_own_device(raw):
    kernel = raw.kernel(BOUNDED, "bounded")
    raw.bind(1)
    assert raw.launch(raw.stream(), kernel) == 400
    assert raw.breaches() == ["context"]


def test_a_kernel_goes_with_its_module(raw):
    image, symbol = raw.compile(BOUNDED, "bounded")
    module = raw.make("load", image)
    kernel = raw.make("get_function", module, symbol)
    assert raw.call("unload", module) == 0
    assert raw.launch(raw.stream(), kernel) == 400
    assert raw.breaches() == ["handle"]


@pytest.mark.parametrize(("grid", "block", "status"), [(0, 1, 1), (1, 1025, 1), (1, 65, 701)])
def test_launch_limits_are_enforced(raw, grid, block, status):
    kernel = raw.kernel(BOUNDED, "bounded")
    assert raw.launch(raw.stream(), kernel, grid=grid, block=block) == status
    assert raw.breaches() == ["launch"]


def test_hip_says_nothing_when_grid_times_block_is_too_large(raw_hip):
    kernel = raw_hip.kernel(BOUNDED, "bounded")
    assert raw_hip.launch(raw_hip.stream(), kernel, grid=2**26, block=64) == 0
    assert raw_hip.breaches() == ["launch"]


def test_large_shared_memory_needs_opting_in(raw_cuda):
    raw, size = raw_cuda, 48 * 1024 + 1
    stream, kernel = raw.stream(), raw.kernel(BOUNDED, "bounded")
    assert raw.launch(stream, kernel, shared=size) == 1
    assert raw.call("set_attribute", kernel, MAX_DYNAMIC_SHARED, 100 * 1024) == 1
    assert raw.breaches() == ["shared memory"] * 2
    assert raw.call("set_attribute", kernel, MAX_DYNAMIC_SHARED, size) == 0
    assert raw.launch(stream, kernel, shared=size) == 0


def test_looking_a_kernel_up_waits_for_the_device(raw):
    image, symbol = raw.compile(BOUNDED, "bounded")
    module = raw.make("load", image)
    with raw.control.held():
        raw.mark(raw.stream())
        lookup = raw.elsewhere("get_function", byref(c_void_p()), module, symbol)
        assert not lookup.done()
    assert lookup.result() == 0


def test_launching_a_kernel_that_is_not_loaded_is_a_breach(raw_cuda):
    module = raw_cuda.make("load", raw_cuda.compile(BOUNDED, "bounded")[0])
    kernels = (c_void_p * 2)()
    raw_cuda.call("cuModuleEnumerateFunctions", kernels, 2, module)
    raw_cuda.control.set(mode="instant")
    assert raw_cuda.launch(raw_cuda.stream(), kernels[0]) == 0
    assert raw_cuda.breaches() == ["lazy loading"]


def test_an_image_must_be_sound_and_fit_the_device(raw):
    image, module = raw.compile(BOUNDED, "bounded")[0], byref(c_void_p())
    assert raw.call("load", module, b"not an image") == 200
    assert raw.call("load", module, image[:64] + bytes(len(image))) == 200
    raw.control.set(arch=0x942 if raw.hip else 90)
    assert raw.call("load", module, image) == 209


PTX = b".version 9.0\n.target sm_80\n.address_size 64\n.visible .entry plain()\n{\nret;\n}\n"


def test_ptx_newer_than_the_driver_is_refused(raw_cuda):
    raw_cuda.control.set(driver_version=12080)
    assert raw_cuda.call("load", byref(c_void_p()), PTX) == 222


def test_ptx_runs_unless_the_cpu_device_lacks_an_instruction(raw_cuda):
    raw_cuda.control.set(driver_version=13000)
    stream = raw_cuda.stream()
    for text, status in ((PTX, 0), (PTX.replace(b"ret;", b"griddepcontrol.wait;"), 719)):
        raw_cuda.launch(
            stream, raw_cuda.make("get_function", raw_cuda.make("load", text), b"plain")
        )
        assert raw_cuda.call("stream_sync", stream) == status
    assert raw_cuda.breaches() == ["no twin"]


def test_a_fault_stops_a_spinning_kernel(raw):
    source = "__global__ void spin(volatile int* x) { x[0] = 0; while (x[1]) __nanosleep(1000); }"
    stream, flags = raw.stream(), raw.pinned()
    raw.launch(stream, raw.kernel(source, "spin"), flags)
    while peek(flags):
        pass
    raw.control.fault()
    while raw.control.get("orphans"):
        pass
    raw.control.reset()
    assert raw.call("sync", raw.mark(stream)) == 0
