"""What only CUDA does: contexts, and its ways to describe the nodes of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._compile import Nvrtc, Program, read_cuda_image
from ..base import DEFAULT_STREAMS
from ..commands import Copy, Fill, Launch
from ..device import Device
from ..gpu.backend import GpuBackend
from ..gpu.driver import INVALID_VALUE, Driver
from ..gpu.graph import Graph
from ..gpu.library import Frame
from ..program import Library
from .library import CudaLibrary


class CudaGraph(Graph):
    def _add_node(self, call: Any, after: list[Any], *description: Any) -> Any:
        return self._driver.call(call, self._template, after, len(after), *description)

    def _add_launch(self, command: Launch, frame: Frame, after: list[Any]) -> Any:
        api = self._driver.api
        function: Any = command.function
        node = api.CUDA_KERNEL_NODE_PARAMS()
        node.func = function.handle
        node.gridDimX, node.gridDimY, node.gridDimZ = command.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = command.block
        node.sharedMemBytes = command.shared_memory
        node.kernelParams = frame.pointers
        added = self._add_node(api.cuGraphAddKernelNode, after, node)
        keys, value = api.CUlaunchAttributeID, api.CUkernelNodeAttrValue()
        mark = partial(self._driver.call, api.cuGraphKernelNodeSetAttribute, added)
        if command.cluster is not None:
            value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = command.cluster
            mark(keys.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, value)
        if command.cooperative:
            value.cooperative = 1
            mark(keys.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, value)
        return added

    def _add_copy(self, command: Copy, after: list[Any]) -> Any:
        api = self._driver.api
        node = api.CUDA_MEMCPY3D()
        node.srcMemoryType = node.dstMemoryType = api.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        node.srcDevice, node.dstDevice = command.src, command.dst
        node.WidthInBytes, node.Height, node.Depth = command.width, command.height, 1
        if command.height > 1:
            node.srcPitch, node.dstPitch = command.src_pitch, command.dst_pitch
            node.srcHeight = node.dstHeight = command.height
        return self._add_node(api.cuGraphAddMemcpyNode, after, node, self._context)

    def _add_fill(self, command: Fill, after: list[Any]) -> Any:
        api = self._driver.api
        node = self._describe_fill(api.CUDA_MEMSET_NODE_PARAMS(), command)
        return self._add_node(api.cuGraphAddMemsetNode, after, node, self._context)


class CudaBackend(GpuBackend):
    """Works in each device's primary context, which it shares with other libraries."""

    dlpack_type = 2

    _graph_type = CudaGraph

    def __init__(self, driver: Driver, devices: Sequence[Device]) -> None:
        self._api = driver.api
        super().__init__(driver, devices)

    def _retain(self, device: Device) -> Any:
        return self.driver.call(self._api.cuDevicePrimaryCtxRetain, device.index)

    def _release(self, device: Device) -> None:
        self._relaxed_call(self._api.cuDevicePrimaryCtxRelease, device.index)

    def current_device(self) -> int | None:
        return self._device_of_context(self.driver.call(self._api.cuCtxGetCurrent))

    def device_of_stream(self, handle: int) -> int | None:
        if handle in DEFAULT_STREAMS:
            return None
        context = self.driver.call(self._api.cuStreamGetCtx, self._api.CUstream(handle))
        device = self._device_of_context(context)
        if device is None:
            raise ValueError(
                f"stream {handle:#x} is not in the primary context of "
                f"{' or '.join(map(str, self.devices))}; create it on one of those devices"
            )
        return device

    def _device_of_context(self, context: Any) -> int | None:
        ours = [int(one) for one in self.contexts]
        return ours.index(int(context)) if int(context) in ours else None

    def device_of_address(self, address: int) -> int | None:
        if self._attribute(address, "MEMORY_TYPE") != self._api.CUmemorytype.CU_MEMORYTYPE_DEVICE:
            return None
        return self._position(self._attribute(address, "DEVICE_ORDINAL"))

    def is_page_locked(self, address: int) -> bool:
        kind = self._attribute(address, "MEMORY_TYPE")
        return bool(kind == self._api.CUmemorytype.CU_MEMORYTYPE_HOST)

    def _attribute(self, address: int, name: str) -> Any:
        api = self._api
        key = getattr(api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
        with self.bound(0):
            return self.driver.attempt((INVALID_VALUE,), api.cuPointerGetAttribute, key, address)

    def compile(self, device: int, program: Program) -> Library:
        compiled = Nvrtc(self.devices[device].arch).compile(program)
        return CudaLibrary(self, device, compiled.image, compiled.entries)

    def load(self, device: int, image: bytes) -> Library:
        return CudaLibrary(self, device, read_cuda_image(image))
