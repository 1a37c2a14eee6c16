"""Finding NVIDIA GPUs. Nothing here creates a context."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import Any

from ..._errors import DeviceError, DeviceUnavailableError
from ..base import DEFAULT_STREAMS, Backend, Platform
from ..device import Clocks, Device, Limits
from .backend import CudaBackend
from .driver import CudaDriver, load_driver, no_device


class CudaPlatform(Platform):
    def devices(self) -> list[Device]:
        driver = load_driver()
        try:
            count = driver.call(driver.api.cuDeviceGetCount)
            devices = [self._describe(driver, index) for index in range(count)]
        except DeviceError as error:
            raise DeviceUnavailableError(
                f"cannot list the CUDA devices ({error}); check that nvidia-smi works"
            ) from error
        if not devices:
            raise no_device()
        return devices

    def _describe(self, driver: CudaDriver, index: int) -> Device:
        api = driver.api
        handle = driver.call(api.cuDeviceGet, index)

        def attribute(name: str) -> int:
            key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(driver.call(api.cuDeviceGetAttribute, key, handle))

        def dimensions(name: str) -> tuple[int, int, int]:
            return attribute(f"{name}_X"), attribute(f"{name}_Y"), attribute(f"{name}_Z")

        def text(call: Any) -> str:
            padded: bytes = driver.call(call, 256, handle)
            return padded.partition(b"\0")[0].decode(errors="replace")

        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        limits = Limits(
            max_grid=dimensions("MAX_GRID_DIM"),
            max_block=dimensions("MAX_BLOCK_DIM"),
            max_threads_per_block=attribute("MAX_THREADS_PER_BLOCK"),
            max_shared_memory=max(
                attribute("MAX_SHARED_MEMORY_PER_BLOCK"),
                attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            ),
            max_pitch=attribute("MAX_PITCH"),
            warp_size=attribute("WARP_SIZE"),
            multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        )
        # In CUDA 12's bindings the plain name gives a MIG instance's parent.
        get_uuid = getattr(api, "cuDeviceGetUuid_v2", api.cuDeviceGetUuid)
        return Device(
            backend="cuda",
            index=index,
            name=text(api.cuDeviceGetName),
            arch=f"sm_{major}{minor}",
            total_memory=int(driver.call(api.cuDeviceTotalMem, handle)),
            pci_bus_id=text(api.cuDeviceGetPCIBusId),
            driver_version="{}.{}".format(*driver.version()),
            limits=limits,
            _platform=self,
            _uuid=driver.call(get_uuid, handle).bytes.hex(),
        )

    def open(self, devices: Sequence[Device]) -> Backend:
        return CudaBackend(load_driver(), devices)

    def driver_installed(self) -> bool:
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return os.path.exists("/proc/driver/nvidia/version")
        return True

    def device_of_stream(self, handle: int) -> Device:
        devices = self.devices()
        driver = load_driver()
        api = driver.api
        current = driver.call(api.cuCtxGetCurrent)
        if handle in DEFAULT_STREAMS:
            return devices[int(driver.call(api.cuCtxGetDevice)) if int(current) else 0]
        driver.call(api.cuCtxSetCurrent, driver.call(api.cuStreamGetCtx, api.CUstream(handle)))
        try:
            return devices[int(driver.call(api.cuCtxGetDevice))]
        finally:
            driver.call(api.cuCtxSetCurrent, current)

    def clocks(self, device: Device) -> Clocks | None:
        try:
            import pynvml as nvml
        except ImportError:
            return None
        try:
            nvml.nvmlInit()
            try:
                # NVML ignores CUDA_VISIBLE_DEVICES, so its indices are not CUDA's.
                handle = nvml.nvmlDeviceGetHandleByPciBusId(device.pci_bus_id)
                return Clocks(
                    sm=nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM),
                    max_sm=nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_SM),
                    memory=nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM),
                    max_memory=nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_MEM),
                )
            finally:
                nvml.nvmlShutdown()
        except nvml.NVMLError:
            return None
