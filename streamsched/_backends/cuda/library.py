"""CUDA modules."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any

from ..gpu.driver import INVALID_VALUE, OUT_OF_MEMORY
from ..gpu.image import Entry, Image, is_users_kernel, untyped
from ..gpu.library import GpuFunction, GpuLibrary
from ..program import CacheConfig

#: The shared memory that a block may have without opting in.
_DEFAULT_SHARED_MEMORY = 48 * 1024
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
        if self._image.opaque and (count := call(api.cuModuleGetFunctionCount, self._module)):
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
        # The attribute is only a ceiling, so raising it now spares every launch a check.
        limit = self.device.limits.max_shared_memory
        if limit > _DEFAULT_SHARED_MEMORY:
            api = self.driver.api
            key = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            dynamic = limit - function.static_shared_memory
            self.driver.call(api.cuFuncSetAttribute, function.handle, key, dynamic)

    def _make_room_for_stack(self, function: GpuFunction) -> None:
        """Or the first launch would, and would wait for the device on the event loop."""
        api, call = self.driver.api, self.driver.call
        key = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        needed, limit = (
            call(api.cuFuncGetAttribute, key, function.handle),
            api.CUlimit.CU_LIMIT_STACK_SIZE,
        )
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
