"""Either vendor's driver through ctypes, under one set of names and with none of our care."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

from streamsched._compile import Program
from streamsched._compile.cuda.compiler import Nvrtc
from streamsched._compile.hip.compiler import Hiprtc

_NAMES = {
    "stream_create": ("cuStreamCreate", "hipStreamCreateWithFlags"),
    "stream_destroy": ("cuStreamDestroy_v2", "hipStreamDestroy"),
    "stream_query": ("cuStreamQuery", "hipStreamQuery"),
    "stream_sync": ("cuStreamSynchronize", "hipStreamSynchronize"),
    "wait": ("cuStreamWaitEvent", "hipStreamWaitEvent"),
    "callback": ("cuLaunchHostFunc", "hipLaunchHostFunc"),
    "event_create": ("cuEventCreate", "hipEventCreateWithFlags"),
    "event_destroy": ("cuEventDestroy_v2", "hipEventDestroy"),
    "record": ("cuEventRecord", "hipEventRecord"),
    "query": ("cuEventQuery", "hipEventQuery"),
    "sync": ("cuEventSynchronize", "hipEventSynchronize"),
    "elapsed": ("cuEventElapsedTime_v2", "hipEventElapsedTime"),
    "allocate": ("cuMemAlloc_v2", "hipMalloc"),
    "free": ("cuMemFree_v2", "hipFree"),
    "allocate_host": ("cuMemHostAlloc", "hipHostMalloc"),
    "free_host": ("cuMemFreeHost", "hipHostFree"),
    "upload": ("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"),
    "download": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"),
    "copy": ("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"),
    "fill": ("cuMemsetD32Async", "hipMemsetD32Async"),
    "enable_peer": ("cuCtxEnablePeerAccess", "hipDeviceEnablePeerAccess"),
    "load": ("cuModuleLoadData", "hipModuleLoadData"),
    "unload": ("cuModuleUnload", "hipModuleUnload"),
    "get_function": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "set_attribute": ("cuFuncSetAttribute", "hipFuncSetAttribute"),
    "launch_kernel": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "begin_capture": ("cuStreamBeginCapture_v2", "hipStreamBeginCapture"),
    "end_capture": ("cuStreamEndCapture", "hipStreamEndCapture"),
    "capture_mode": ("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode"),
    "is_capturing": ("cuStreamIsCapturing", "hipStreamIsCapturing"),
    "graph_create": ("cuGraphCreate", "hipGraphCreate"),
    "add_empty_node": ("cuGraphAddEmptyNode", "hipGraphAddEmptyNode"),
    "instantiate": ("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"),
    "graph_exec_destroy": ("cuGraphExecDestroy", "hipGraphExecDestroy"),
    "graph_launch": ("cuGraphLaunch", "hipGraphLaunch"),
}
NON_BLOCKING = SLEEPS = PORTABLE = 1
UNTIMED = MAPPED = 2


class Raw:
    """Calls return the driver's status. The makers of handles insist on success.

    It retains the contexts of these devices, and binds the first.
    """

    def __init__(self, vendor: str, library: str, arch: str, devices: Sequence[int]) -> None:
        self.hip = vendor == "hip"
        self.c = ctypes.CDLL(library)
        self.arch = arch
        self.devices = self.contexts = list(devices)
        if not self.hip:
            self.call("cuInit", 0)
            self.contexts = [self.make("cuDevicePrimaryCtxRetain", device) for device in devices]
        self.bind(0)

    def close(self) -> None:
        if self.hip:
            self.bind(0)
            return
        self.call("cuCtxSetCurrent", 0)
        for device in self.devices:
            self.call("cuDevicePrimaryCtxRelease_v2", device)

    def name(self, call: str) -> str:
        """Return the name by which the control knows a call."""
        return _NAMES[call][self.hip].removesuffix("_v2")

    def call(self, name: str, *args: object) -> int:
        symbol = _NAMES[name][self.hip] if name in _NAMES else name
        # Drivers before CUDA 12.8 have only the first version of the elapsed time.
        function = getattr(self.c, symbol, None) or getattr(self.c, self.name(name))
        return function(*(c_uint64(arg) if isinstance(arg, int) else arg for arg in args))

    def make(self, name: str, *args: object) -> int:
        handle = c_void_p()
        status = self.call(name, byref(handle), *args)
        assert status == 0, f"{name} returned {status}"
        return handle.value

    def bind(self, device: int) -> None:
        assert (
            self.call("hipSetDevice" if self.hip else "cuCtxSetCurrent", self.contexts[device]) == 0
        )

    def stream(self) -> int:
        return self.make("stream_create", NON_BLOCKING)

    def event(self, flags: int = SLEEPS) -> int:
        return self.make("event_create", flags)

    def mark(self, stream: int, flags: int = SLEEPS) -> int:
        event = self.event(flags)
        assert self.call("record", event, stream) == 0
        return event

    def memory(self, nbytes: int = 256) -> int:
        return self.make("allocate", nbytes)

    def pinned(self, nbytes: int = 256) -> int:
        """On AMD, a running kernel sees the host's writes only if the memory is mapped."""
        return self.make("allocate_host", nbytes, PORTABLE | MAPPED)

    def milliseconds(self, start: int, end: int) -> float:
        result = c_float()
        assert self.call("elapsed", byref(result), start, end) == 0
        return result.value

    def copy_2d(self, stream: int, dst: int, src: int, pitch: int, width: int, height: int) -> int:
        if self.hip:
            return self.call("hipMemcpy2DAsync", dst, pitch, src, pitch, width, height, 3, stream)
        # CUDA_MEMCPY2D: x, y, memory type, host, device, array and pitch for each side.
        sides = [field for address in (src, dst) for field in (0, 0, 2, 0, address, 0, pitch)]
        return self.call("cuMemcpy2DAsync_v2", (c_size_t * 16)(*sides, width, height), stream)

    def compile(self, source: str, name: str, *options: str) -> tuple[bytes, bytes]:
        """Return an image, and the kernel's symbol."""
        compiler = (Hiprtc if self.hip else Nvrtc)(self.arch)
        compiled = compiler.compile(Program(source, (name,), options))
        return compiled.image.data, compiled.entries[name].symbol.encode()

    def kernel(self, source: str, name: str, *options: str) -> int:
        image, symbol = self.compile(source, name, *options)
        return self.make("get_function", self.make("load", image), symbol)

    def launch(
        self, stream: int, kernel: int, *args: int, grid: int = 1, block: int = 1, shared: int = 0
    ) -> int:
        values = [c_uint64(arg) for arg in args]
        table = (c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = (grid, 1, 1, block, 1, 1, shared)
        return self.call("launch_kernel", kernel, *sizes, stream, table, None)


def peek(address: int) -> int:
    return c_int.from_address(address).value
