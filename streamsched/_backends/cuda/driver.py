"""Loading the CUDA driver, and reading its statuses."""

from __future__ import annotations

import functools
import re
from typing import Any

from ..._compile import INSTALL_CUDA
from ..._errors import DeviceError, DeviceUnavailableError
from ..gpu.driver import Call, Calls, Driver
from ..native import Table

# Older bindings hold the GIL in every call, so a wait would stop the event loop.
_OLDEST_BINDINGS = (12, 9, 2)
_NO_DEVICE = 100
#: The statuses that every later call repeats until the process ends.
_STICKY = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

_ENTRY_POINTS = {
    "get_context": "cuCtxGetCurrent",
    "push_context": "cuCtxPushCurrent",
    "pop_context": "cuCtxPopCurrent",
    "exchange_capture_mode": "cuThreadExchangeStreamCaptureMode",
    "launch_kernel": "cuLaunchKernel",
    "launch_together": "cuLaunchKernelEx",
    "graph_update": "cuGraphExecKernelNodeSetParams",
    "graph_launch": "cuGraphLaunch",
    "memset8": "cuMemsetD8Async",
    "memset16": "cuMemsetD16Async",
    "memset32": "cuMemsetD32Async",
    "copy": "cuMemcpyAsync",
    "copy_rows": "cuMemcpy3DAsync",
    "copy_peer": "cuMemcpyPeerAsync",
    "copy_peer_rows": "cuMemcpy3DPeerAsync",
    "event_create": "cuEventCreate",
    "event_record": "cuEventRecord",
    "event_query": "cuEventQuery",
    "event_elapsed_time": "cuEventElapsedTime",
    "stream_wait_event": "cuStreamWaitEvent",
}


class CudaDriver(Driver):
    legacy_stream = 1

    def __init__(self, api: Any, c_api: Any) -> None:
        super().__init__()
        self.api = api
        self.stream_type = api.CUstream
        self.status_type = api.CUresult
        self.table = Table(c_api, _ENTRY_POINTS, _STICKY)
        self.relaxed_mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._exchange = api.cuThreadExchangeStreamCaptureMode
        self.calls = Calls(
            stream_create=api.cuStreamCreateWithPriority,
            stream_destroy=api.cuStreamDestroy,
            stream_query=api.cuStreamQuery,
            stream_is_capturing=api.cuStreamIsCapturing,
            stream_end_capture=api.cuStreamEndCapture,
            event_destroy=api.cuEventDestroy,
            allocate=api.cuMemAlloc,
            free=api.cuMemFree,
            allocate_host=api.cuMemHostAlloc,
            free_host=api.cuMemFreeHost,
            memory_info=api.cuMemGetInfo,
            can_access_peer=api.cuDeviceCanAccessPeer,
            enable_peer_access=api.cuCtxEnablePeerAccess,
            module_get_function=api.cuModuleGetFunction,
            module_get_global=api.cuModuleGetGlobal,
            module_unload=api.cuModuleUnload,
            function_get_attribute=api.cuFuncGetAttribute,
            occupancy=api.cuOccupancyMaxActiveBlocksPerMultiprocessor,
            graph_create=api.cuGraphCreate,
            graph_add_empty_node=api.cuGraphAddEmptyNode,
            graph_instantiate=api.cuGraphInstantiate,
            graph_destroy=api.cuGraphDestroy,
            graph_exec_destroy=api.cuGraphExecDestroy,
        )

    def is_fatal(self, status: int, call: Call) -> bool:
        return status in _STICKY

    def describe(self, status: Any) -> str:
        text: bytes | None = self.api.cuGetErrorString(status)[1]
        return text.decode(errors="replace") if text else "unknown error"

    def exchange_capture_mode(self, mode: Any) -> Any:
        status, previous = self._exchange(mode)
        if status:
            raise self.error(status, self._exchange)
        return previous

    def version(self) -> tuple[int, int]:
        """Return the newest CUDA release that the driver supports."""
        number = self.call(self.api.cuDriverGetVersion)
        return number // 1000, number % 1000 // 10


@functools.cache
def load_driver() -> CudaDriver:
    """Initialise the driver, which creates no context, or raise `DeviceUnavailableError`."""
    try:
        from cuda.bindings import __version__ as release
        from cuda.bindings import cydriver
        from cuda.bindings import driver as api
    except ImportError as error:
        raise DeviceUnavailableError(f"CUDA needs cuda-python: {INSTALL_CUDA}") from error
    bindings = tuple(map(int, re.findall(r"\d+", release)[:3]))
    if bindings < _OLDEST_BINDINGS:
        raise DeviceUnavailableError(
            f"cuda-bindings {release} is older than 12.9.2: {INSTALL_CUDA}"
        )
    driver = CudaDriver(api, cydriver)
    try:
        major, minor = driver.version()
        if major < bindings[0]:
            fix = ", or pip install 'streamsched[cuda12]'" if major == 12 else ""
            raise DeviceUnavailableError(
                f"the NVIDIA driver supports CUDA {major}.{minor}, which is too old for "
                f"cuda-bindings {release}; update the driver{fix}"
            )
        if driver.attempt((_NO_DEVICE,), api.cuInit, 0) is None:
            raise no_device()
    except DeviceError as error:
        raise DeviceUnavailableError(
            f"the NVIDIA driver cannot be used ({error.__cause__ or error}); "
            "install it, and check that nvidia-smi works"
        ) from error
    return driver


def no_device() -> DeviceUnavailableError:
    return DeviceUnavailableError(
        "the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    )
