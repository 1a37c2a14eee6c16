"""CUDA modules."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any

from ..._compile import Entry, Image, is_users_kernel, untyped
from ..gpu.driver import INVALID_VALUE, OUT_OF_MEMORY
from ..gpu.library import GpuFunction, GpuLibrary
from ..program import CacheConfig, Dim3

#: The shared memory that a block may have without opting in.
_DEFAULT_SHARED_MEMORY = 48 * 1024
#: Once a kernel has opted in to more than the portable 8. Some devices have room for fewer.
_MAX_CLUSTER = 16
_INVALID_CLUSTER_SIZE = 912
#: Keeps one load from lowering what another has just raised.
_stack_limit = threading.Lock()


class CudaLibrary(GpuLibrary):
    def _load(self, image: Image) -> Any:
        api = self.driver.api
        log = bytearray(8192)
        keys = [
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        status, module = api.cuModuleLoadDataEx(image.data, len(keys), keys, [log, len(log)])
        if status:
            text = log.partition(b"\0")[0].decode(errors="replace")
            raise self._load_error(status, api.cuModuleLoadDataEx, text)
        return module

    def _untyped_entries(self) -> list[Entry]:
        api, call = self.driver.api, self.driver.call
        symbols = self._image.kernels
        if not symbols and (count := call(api.cuModuleGetFunctionCount, self._module)):
            handles = call(api.cuModuleEnumerateFunctions, count, self._module)
            symbols = tuple(call(api.cuFuncGetName, handle).decode() for handle in handles)
        symbols = tuple(filter(is_users_kernel, symbols))
        return [untyped(symbol, self._layout(symbol)) for symbol in symbols]

    def _layout(self, symbol: str) -> Iterator[tuple[int, int]]:
        api = self.driver.api
        handle = self._function_handle(symbol)
        # The driver says how many parameters there are by refusing the index after the last.
        for index in itertools.count():
            place = self.driver.attempt((INVALID_VALUE,), api.cuFuncGetParamInfo, handle, index)
            if place is None:
                return
            yield place

    def attributes(self) -> tuple[Any, Any, Any]:
        keys = self.driver.api.CUfunction_attribute
        return (
            keys.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            keys.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            keys.CU_FUNC_ATTRIBUTE_NUM_REGS,
        )

    def _prepare(self, function: GpuFunction) -> None:
        self._make_room_for_stack(function)
        function.cooperative = function.cooperative_in_graphs = self._has("COOPERATIVE_LAUNCH")
        if self._has("CLUSTER_LAUNCH"):
            self._allow_clusters(function)
        # The attribute is only a ceiling, so raising it now spares every launch a check.
        limit = self.device.limits.max_shared_memory
        if limit > _DEFAULT_SHARED_MEMORY:
            dynamic = limit - function.static_shared_memory
            self._set(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", dynamic)

    def _has(self, feature: str) -> bool:
        api = self.driver.api
        key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{feature}")
        return bool(self.driver.call(api.cuDeviceGetAttribute, key, self.device.index))

    def _get(self, function: GpuFunction, attribute: str) -> int:
        api = self.driver.api
        key = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
        return int(self.driver.call(api.cuFuncGetAttribute, key, function.handle))

    def _set(self, function: GpuFunction, attribute: str, value: int) -> None:
        api = self.driver.api
        key = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
        self.driver.call(api.cuFuncSetAttribute, function.handle, key, value)

    def _allow_clusters(self, function: GpuFunction) -> None:
        self._set(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        function.max_cluster = _MAX_CLUSTER
        sides = "WIDTH", "HEIGHT", "DEPTH"
        x, y, z = (self._get(function, f"REQUIRED_CLUSTER_{side}") for side in sides)
        if x:
            function.cluster = x, y or 1, z or 1

    def resident_blocks(
        self, function: GpuFunction, block: Dim3, shared_memory: int, cluster: Dim3 | None
    ) -> int:
        if cluster is None:
            return super().resident_blocks(function, block, shared_memory, cluster)
        api = self.driver.api
        attribute = api.CUlaunchAttribute()
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        sizes = attribute.value.clusterDim
        sizes.x, sizes.y, sizes.z = cluster
        config = api.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = cluster
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.attrs, config.numAttrs = shared_memory, [attribute], 1
        ask = api.cuOccupancyMaxActiveClusters
        with self._active():
            count = self.driver.attempt((_INVALID_CLUSTER_SIZE,), ask, function.handle, config)
        return int(count or 0) * math.prod(cluster)

    def _make_room_for_stack(self, function: GpuFunction) -> None:
        """Or the first launch would, and would wait for the device on the event loop."""
        api, call = self.driver.api, self.driver.call
        needed, limit = self._get(function, "LOCAL_SIZE_BYTES"), api.CUlimit.CU_LIMIT_STACK_SIZE
        if not needed:
            return
        with _stack_limit:
            if needed > call(api.cuCtxGetLimit, limit):
                # If there is no room, it is for a launch to say so.
                self.driver.attempt(
                    (INVALID_VALUE, OUT_OF_MEMORY), api.cuCtxSetLimit, limit, needed
                )

    def set_cache_config(self, function: GpuFunction, config: CacheConfig) -> None:
        api = self.driver.api
        preference = getattr(api.CUfunc_cache, f"CU_FUNC_CACHE_PREFER_{config.upper()}")
        with self._active():
            self.driver.call(api.cuFuncSetCacheConfig, function.handle, preference)
