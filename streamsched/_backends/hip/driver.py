"""Loading the HIP runtime, and reading its statuses."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from ..._compile import INSTALL_HIP, INSTALL_ROCM, sharing_runtime
from ..._errors import DeviceError, DeviceUnavailableError
from ..gpu.driver import Call, Calls, Driver
from ..native import Table

_NO_DEVICE = 100
_LAUNCH_FAILURE = 719
#: An illegal address, a time-out, a failed assertion and any other exception in a kernel.
_FAULTS = frozenset({700, 702, 710, _LAUNCH_FAILURE})

_ENTRY_POINTS = {
    "get_device": "hipGetDevice",
    "set_device": "hipSetDevice",
    "last_error": "hipPeekAtLastError",
    "take_error": "hipGetLastError",
    "exchange_capture_mode": "hipThreadExchangeStreamCaptureMode",
    "launch_kernel": "hipModuleLaunchKernel",
    "launch_together": "hipModuleLaunchCooperativeKernel",
    "graph_launch": "hipGraphLaunch",
    "memset8": "hipMemsetD8Async",
    "memset16": "hipMemsetD16Async",
    "memset32": "hipMemsetD32Async",
    "copy": "hipMemcpyAsync",
    "copy_rows": "hipMemcpy2DAsync",
    "copy_peer": "hipMemcpyPeerAsync",
    "event_create": "hipEventCreateWithFlags",
    "event_record": "hipEventRecord",
    "event_query": "hipEventQuery",
    "event_elapsed_time": "hipEventElapsedTime",
    "stream_wait_event": "hipStreamWaitEvent",
}


class HipDriver(Driver):
    legacy_stream = 0
    relaxed_mode = 2

    def __init__(self) -> None:
        # hip-python 10 moved the bindings here. Older ones hold the GIL in every call.
        from rocm.bindings import cyhip, hip
        from rocm.bindings.util.types import ListOfPointer

        super().__init__()
        self.api = hip
        self.stream_type = hip.ihipStream_t.fromObj
        self.status_type = hip.hipError_t
        self.table = Table(cyhip, _ENTRY_POINTS, _FAULTS)
        self._pointer_array = ListOfPointer
        # Its Python wrapper takes no mode, and passes the runtime an uninitialised one.
        exchange = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
        self._exchange = exchange(self.table.get("exchange_capture_mode"))
        self.calls = Calls(
            stream_create=hip.hipStreamCreateWithPriority,
            stream_destroy=hip.hipStreamDestroy,
            stream_query=hip.hipStreamQuery,
            stream_is_capturing=hip.hipStreamIsCapturing,
            stream_end_capture=hip.hipStreamEndCapture,
            event_destroy=hip.hipEventDestroy,
            allocate=hip.hipMalloc,
            free=hip.hipFree,
            allocate_host=hip.hipHostMalloc,
            free_host=hip.hipHostFree,
            memory_info=hip.hipMemGetInfo,
            can_access_peer=hip.hipDeviceCanAccessPeer,
            enable_peer_access=hip.hipDeviceEnablePeerAccess,
            module_get_function=hip.hipModuleGetFunction,
            module_get_global=hip.hipModuleGetGlobal,
            module_unload=hip.hipModuleUnload,
            function_get_attribute=hip.hipFuncGetAttribute,
            occupancy=hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor,
            graph_create=hip.hipGraphCreate,
            graph_add_empty_node=hip.hipGraphAddEmptyNode,
            graph_instantiate=hip.hipGraphInstantiateWithFlags,
            graph_destroy=hip.hipGraphDestroy,
            graph_exec_destroy=hip.hipGraphExecDestroy,
        )

    def is_fatal(self, status: int, call: Call) -> bool:
        # From a launch, this status may only mean that the launch was not valid. If the device did
        # fault, the next event query says so.
        api = self.api
        launches = (
            api.hipModuleLaunchKernel,
            api.hipModuleLaunchCooperativeKernel,
            api.hipGraphAddKernelNode,
        )
        return status in _FAULTS and not (status == _LAUNCH_FAILURE and call in launches)

    def describe(self, status: Any) -> str:
        return str(self.api.hipGetErrorString(status)[1] or "unknown error")

    def exchange_capture_mode(self, mode: int) -> int:
        cell = ctypes.c_int(mode)
        status = self._exchange(cell)
        if status:
            raise self.error(
                self.api.hipError_t(status), self.api.hipThreadExchangeStreamCaptureMode
            )
        return cell.value

    def pointer_array(self, address: int) -> Any:
        return self._pointer_array(address)

    def dismiss(self, status: int) -> None:
        # Other libraries check the thread's last error after their own launches. One of theirs
        # may be waiting there, so only ours is cleared.
        if self.api.hipPeekAtLastError()[0] == status:
            self.api.hipGetLastError()


@functools.cache
def load_driver() -> HipDriver:
    """Return the runtime once it is known to have a device, or raise `DeviceUnavailableError`."""
    try:
        import msgpack  # noqa: F401  (reading a code object needs it)

        driver = HipDriver()
    except ImportError as error:
        raise DeviceUnavailableError(
            f"HIP needs hip-python 10 or later and msgpack: {INSTALL_HIP}"
        ) from error
    try:
        with sharing_runtime():
            count = driver.attempt((_NO_DEVICE,), driver.api.hipGetDeviceCount)
    except DeviceError as error:
        raise DeviceUnavailableError(
            f"the HIP runtime cannot be used ({error.__cause__ or error}); {INSTALL_ROCM}"
        ) from error
    if not count:
        raise DeviceUnavailableError(
            "the HIP runtime sees no GPU; check rocminfo, HIP_VISIBLE_DEVICES, "
            "and that this user may open /dev/kfd"
        )
    return driver
