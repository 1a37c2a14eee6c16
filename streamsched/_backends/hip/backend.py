"""What only HIP does: a current device in place of contexts, and its graphs' nodes."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from ..._compile import Entry, Hiprtc, Image, Program, read_hip_entries, read_hip_image
from ..base import DEFAULT_STREAMS
from ..commands import Copy, Fill, Launch
from ..device import Device
from ..gpu.backend import GpuBackend
from ..gpu.driver import INVALID_VALUE, Driver
from ..gpu.graph import Graph
from ..gpu.library import Frame, GpuFunction, GpuLibrary
from ..program import Library


class HipLibrary(GpuLibrary):
    """AMD GPUs need no opt-in for shared memory, and have no cache split to configure."""

    def _load(self, image: Image) -> Any:
        load = self.driver.api.hipModuleLoadData
        status, module = load(image.data)
        if status:
            raise self._load_error(status, load)
        return module

    def _untyped_entries(self) -> list[Entry]:
        return read_hip_entries(self._image)

    def attributes(self) -> tuple[Any, Any, Any]:
        keys = self.driver.api.hipFunction_attribute
        return (
            keys.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            keys.HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            keys.HIP_FUNC_ATTRIBUTE_NUM_REGS,
        )

    def _prepare(self, function: GpuFunction) -> None:
        # Not in graphs: a node accepts the attribute, and is then launched as an ordinary kernel.
        api = self.driver.api
        key = api.hipDeviceAttribute_t.hipDeviceAttributeCooperativeLaunch
        supported = self.driver.call(api.hipDeviceGetAttribute, key, self.device.index)
        function.cooperative = bool(supported)


class HipGraph(Graph):
    def _add_node(self, call: Any, after: list[Any], *description: Any) -> Any:
        edges = (ctypes.c_void_p * len(after))(*map(int, after))
        address = ctypes.addressof(edges) if after else None
        return self._driver.call(call, self._template, address, len(after), *description)

    def _add_launch(self, command: Launch, frame: Frame, after: list[Any]) -> Any:
        assert command.fits_graph
        api = self._driver.api
        function: Any = command.function
        node = api.hipKernelNodeParams()
        node.func = function.handle
        node.gridDim.x, node.gridDim.y, node.gridDim.z = command.grid
        node.blockDim.x, node.blockDim.y, node.blockDim.z = command.block
        node.sharedMemBytes = command.shared_memory
        node.kernelParams = frame.pointers
        return self._add_node(api.hipGraphAddKernelNode, after, node)

    def _add_copy(self, command: Copy, after: list[Any]) -> Any:
        api = self._driver.api
        kind = api.hipMemcpyKind.hipMemcpyDefault
        if command.height == 1:
            span = command.dst, command.src, command.width, kind
            return self._add_node(api.hipGraphAddMemcpyNode1D, after, *span)
        node = api.hipMemcpy3DParms()
        for side, address, pitch in (
            (node.dstPtr, command.dst, command.dst_pitch),
            (node.srcPtr, command.src, command.src_pitch),
        ):
            side.ptr, side.pitch = address, pitch
            side.xsize, side.ysize = command.width, command.height
        node.extent.width, node.extent.height, node.extent.depth = command.width, command.height, 1
        node.kind = kind
        return self._add_node(api.hipGraphAddMemcpyNode, after, node)

    def _add_fill(self, command: Fill, after: list[Any]) -> Any:
        api = self._driver.api
        node = self._describe_fill(api.hipMemsetParams(), command)
        return self._add_node(api.hipGraphAddMemsetNode, after, node)


class HipBackend(GpuBackend):
    """It never blocks on an event: HIP would hold the event's lock against other threads."""

    default_streams = 2
    hardware_queues = 4
    dlpack_type = 10
    # Each update of a node takes device memory, which comes back only when its graph is destroyed.
    updates_graphs = False

    _graph_type = HipGraph

    def __init__(self, driver: Driver, devices: Sequence[Device]) -> None:
        self._api = driver.api
        self._get_device = driver.api.hipGetDevice
        super().__init__(driver, devices)

    def _retain(self, device: Device) -> int:
        return device.index

    def current_device(self) -> int | None:
        return self._position(self.driver.call(self._get_device))

    def device_of_stream(self, handle: int) -> int | None:
        if handle in DEFAULT_STREAMS:
            return None
        index = self.driver.call(self._api.hipStreamGetDevice, handle)
        position = self._position(index)
        if position is None:
            raise ValueError(
                f"stream {handle:#x} is on hip:{index}; "
                f"create it on {' or '.join(map(str, self.devices))}"
            )
        return position

    def device_of_address(self, address: int) -> int | None:
        kinds, found = self._api.hipMemoryType, self._describe(address)
        on_device = kinds.hipMemoryTypeDevice, kinds.hipMemoryTypeManaged
        return (
            self._position(found.device) if found is not None and found.type in on_device else None
        )

    def is_page_locked(self, address: int) -> bool:
        found = self._describe(address)
        return found is not None and found.type == self._api.hipMemoryType.hipMemoryTypeHost

    def _describe(self, address: int) -> Any:
        """Older runtimes refuse an address that they do not know; newer ones describe it."""
        with self.bound(0):
            return self.driver.attempt((INVALID_VALUE,), self._api.hipPointerGetAttributes, address)

    def compile(self, device: int, program: Program) -> Library:
        compiled = Hiprtc(self.devices[device].arch).compile(program)
        return HipLibrary(self, device, compiled.image, compiled.entries)

    def load(self, device: int, image: bytes) -> Library:
        return HipLibrary(self, device, read_hip_image(image, self.devices[device].arch))
