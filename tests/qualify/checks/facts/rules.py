"""What the driver answers: contexts, events, memory, modules, capture and faults."""

import ctypes
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import pytest

from streamsched._backends import resolve
from streamsched._backends.cuda.driver import _STICKY
from tests import standin
from tests.raw import UNTIMED, Raw, peek

from ..faults import FAULTS
from ..support import Driver
from . import anything, fact
from .waits import completes, threads

_GLOBAL, _RELAXED = 0, 2


def read(driver, address):
    host, stream = driver.pinned(4), driver.streams[0]
    driver.do("download", host, address, 4, stream)
    driver.drain(stream)
    return peek(host)


# Contexts


@fact("Retaining a context binds it, and allocating without one gives", [False, 201], only="cuda")
def _(driver):
    def on_a_new_thread():
        driver.make("cuDevicePrimaryCtxRetain", driver.devices[0])
        bound = driver.make("cuCtxGetCurrent") is not None
        status = driver.call("allocate", byref(c_void_p()), 4)
        driver.do("cuDevicePrimaryCtxRelease_v2", driver.devices[0])
        return [bound, status]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(on_a_new_thread).result()


@fact("The last release frees a context's memory", True, harmless=anything, only="cuda", alone=True)
def _(names):
    (device, *_) = resolve(names.split(","))
    setting = "cuda", standin.SONAMES["cuda"], device.arch, [device.index]
    raw = Raw(*setting)
    memory = raw.memory()
    raw.close()
    range_of = "cuMemGetAddressRange_v2", byref(c_void_p()), byref(c_size_t()), memory
    return Raw(*setting).call(*range_of) != 0


@fact("A record on another device's stream, and a wait from it, give", [400, 0])
def _(driver):
    if len(driver.devices) < 2:
        pytest.skip("needs two GPUs")
    event = driver.mark(driver.streams[0])
    driver.bind(1)
    try:
        stream = driver.stream()
        return [driver.call("record", event, stream), driver.call("wait", stream, event, 0)]
    finally:
        driver.bind(0)


# Events


@fact("A query of an unrecorded event, and a wait for it, give", [0, 0])
def _(driver):
    event = driver.event()
    return [driver.call("query", event), driver.call("wait", driver.streams[0], event, 0)]


@fact("A query of a pending event, and of its stream, give", [600, 600])
def _(driver):
    stream = driver.streams[0]
    with driver.held(stream):
        return [driver.call("query", driver.mark(stream)), driver.call("stream_query", stream)]


@fact("A query leaves this as the thread's last error", 600, harmless=anything, only="hip")
def _(driver):
    with driver.held(driver.streams[0]):
        driver.call("query", driver.mark(driver.streams[0]))
    return driver.call("hipGetLastError")


@fact("A wait keeps to the record that its event had at the call", True)
def _(driver):
    held, waiting, idle = driver.streams[:3]
    with driver.held(held):
        event = driver.mark(held)
        driver.do("wait", waiting, event, 0)
        driver.do("record", event, idle)
        driver.tick(waiting)
        return completes(driver, event) and not completes(driver, driver.mark(waiting))


@fact("The time to an untimed, an unrecorded and a pending event gives", [400, 400, 600])
def _(driver):
    stream = driver.streams[0]
    start, untimed = driver.mark(stream), driver.mark(stream, UNTIMED)
    driver.drain(stream)
    with driver.held(stream):
        ends = untimed, driver.event(), driver.mark(stream)
        return [driver.call("elapsed", byref(c_float()), start, end) for end in ends]


# Memory


@fact("Allocating no bytes gives", 1, harmless=anything)
def _(driver):
    return driver.call("allocate", byref(c_void_p()), 0)


@fact("Fresh memory holds garbage", True, harmless=anything)
def _(driver):
    old = driver.memory()
    driver.do("fill", old, 7, 64, driver.streams[0])
    driver.drain(driver.streams[0])
    driver.do("free", old)
    return read(driver, driver.memory()) != 0


@fact("Allocations are aligned to 256 bytes", True)
def _(driver):
    sizes = 1, 300, 70_000
    return not any(make(size) % 256 for size in sizes for make in (driver.memory, driver.pinned))


@fact("A fill of misaligned words gives", 1, harmless=anything)
def _(driver):
    return driver.call("fill", driver.scratch + 2, 0, 1, driver.streams[0])


@fact("A copy whose pitch is under its width gives", 1, harmless=anything)
def _(driver):
    return driver.copy_2d(driver.streams[0], driver.memory(), driver.memory(), 4, 8, 2)


@fact("A copy whose pitch is 2 GiB gives", 1, harmless=anything)
def _(driver):
    memory = driver.memory((1 << 31) + 256)
    status = driver.copy_2d(driver.streams[0], memory, memory + 128, 1 << 31, 8, 2)
    driver.drain(driver.streams[0])
    driver.do("free", memory)
    return status


# Modules


@fact("Loading PTX that is newer than the driver gives", 222, only="cuda")
def _(driver):
    target = f"-arch={driver.arch.replace('sm', 'compute')}"
    image, _ = driver.compile("__global__ void k() {}", "k", target)
    return driver.call("load", byref(c_void_p()), re.sub(rb"\.version .*", b".version 99.0", image))


@fact("A kernel's parameters have these sizes, and the next gives", [8, 4, 4, 1], only="cuda")
def _(driver):
    found = []
    for index in range(4):
        offset, size = c_size_t(), c_size_t()
        status = driver.call("cuFuncGetParamInfo", driver.add, index, byref(offset), byref(size))
        found.append(status or size.value)
    return found


@fact("60 KiB of shared memory, before and after opting in, gives", [1, 0], only="cuda")
def _(driver):
    kernel, size = driver.kernel("__global__ void k() {}", "k"), 60 << 10
    before = driver.launch(driver.streams[0], kernel, shared=size)
    driver.do("set_attribute", kernel, 8, size)
    return [before, driver.launch(driver.streams[0], kernel, shared=size)]


@fact("A legal block of a kernel with too many registers gives", 701, only="cuda")
def _(driver):
    source = """__global__ void k(volatile float* x) {
        float a[100];
        _Pragma("unroll") for (int i = 0; i < 100; i++) a[i] = x[i];
        _Pragma("unroll") for (int i = 0; i < 100; i++) x[i] = a[99 - i];
    }"""
    return driver.launch(driver.streams[0], driver.kernel(source, "k"), driver.scratch, block=1024)


@fact("A launch copies its arguments in the call", True)
def _(driver):
    stream, memory = driver.streams[0], driver.memory()
    values = [c_size_t(memory), c_int(5), c_int(1)]
    table = (c_void_p * 3)(*map(ctypes.addressof, values))
    driver.do("fill", memory, 0, 1, stream)
    with driver.held(stream):
        driver.do("launch_kernel", driver.add, *(1,) * 6, 0, stream, table, None)
        values[1].value = 6
    return read(driver, memory) == 5


# Capture


def query_beside_a_capture(driver, mode):
    stream, event = driver.stream(), driver.mark(driver.streams[0])
    driver.drain(driver.streams[0])

    def query():
        driver.do("capture_mode", byref(c_int(mode)))
        return driver.call("query", event)

    driver.do("begin_capture", stream, _GLOBAL)
    with threads(driver) as pool:
        queried = pool.submit(query).result()
    return [queried, driver.call("end_capture", stream, byref(c_void_p()))]


fact("A query, and then another thread's global capture, give", [900, 901], harmless=anything)(
    lambda driver: query_beside_a_capture(driver, _GLOBAL)
)
fact("The same from a thread in relaxed mode", [0, 0])(
    lambda driver: query_beside_a_capture(driver, _RELAXED)
)


def while_capturing(driver, call):
    """Return what `call(stream)` does, and the status of ending the capture."""
    stream = driver.stream()
    driver.do("begin_capture", stream, _RELAXED)
    driver.tick(stream)
    return [*call(stream), driver.call("end_capture", stream, byref(c_void_p()))]


@fact("A query of an event recorded in a capture, and the capture, give", [907, 901])
def _(driver):
    return while_capturing(driver, lambda stream: [driver.call("query", driver.mark(stream))])


@fact("A capturing stream's wait for outside work, and the capture, give", [905, 901])
def _(driver):
    driver.tick(driver.streams[0])
    event = driver.mark(driver.streams[0])
    return while_capturing(driver, lambda stream: [driver.call("wait", stream, event, 0)])


@fact("A stream that waits for a captured event is capturing, until the capture ends", [1, 0, 0])
def _(driver):
    other = driver.stream()

    def is_capturing():
        state = c_int()
        driver.do("is_capturing", other, byref(state))
        return state.value

    def join(stream):
        driver.do("wait", other, driver.mark(stream), 0)
        return [is_capturing()]

    return [*while_capturing(driver, join), is_capturing()]


# Faults


def after_a_fault(names, name):
    driver = Driver(names)
    stream, memory = driver.streams[0], driver.memory()
    kernel = driver.kernel(
        f"#include <cassert>\n__global__ void k(int* x) {{ {FAULTS[name]} }}", "k"
    )
    driver.do("fill", memory, 0, 64, stream)
    event = driver.event()
    with driver.held(stream):
        assert driver.launch(stream, kernel, memory) == 0
        driver.do("record", event, stream)
    first = driver.call("sync", event)
    later = driver.call("allocate", byref(c_void_p()), 4), driver.call("query", event)
    return first if set(later) == {first} else [first, *later]


for _name, _status in ("trap", 719), ("assertion", 710), ("wild address", 700):
    fact(
        f"After a kernel's {_name}, a blocking sync and every later call give",
        _status, harmless=list(_STICKY).__contains__, only="cuda", alone=True,
    )(lambda names, name=_name: after_a_fault(names, name))  # fmt: skip
