"""Finds WebGPU's adapters."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from ..._errors import DeviceUnavailableError
from ..base import Backend, Platform
from ..device import Device, Limits
from .backend import WebgpuBackend
from .memory import ALIGNMENT

if TYPE_CHECKING:
    from .driver import Gpu

#: Another could have other C functions, and calling those would crash.
_WGPU: Final = "0.33"
_NO_DRIVER: Final = (
    "wgpu found no Metal, Vulkan or Direct3D 12 driver; on Linux install your GPU's Vulkan driver, "
    "or conda-forge's mesa-lavapipe, which runs in software, and name its JSON in VK_DRIVER_FILES"
)


class WebgpuPlatform(Platform):
    """Any thread may call, and `_lock` guards the first search."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gpus: list[Gpu] = []
        self._devices: list[Device] = []

    def devices(self) -> list[Device]:
        with self._lock:
            if not self._devices:
                self._search()
        return list(self._devices)

    def open(self, devices: Sequence[Device]) -> Backend:
        return WebgpuBackend(devices, [self.gpu(device) for device in devices])

    def is_software(self, device: Device) -> bool:
        return self._gpus[device.index].is_software

    def gpu(self, device: Device) -> Gpu:
        gpu = self._gpus[device.index]
        gpu.open()
        return gpu

    def _search(self) -> None:
        try:
            import psutil
            import wgpu

            if not wgpu.__version__.startswith(f"{_WGPU}."):
                raise ImportError(f"wgpu is {wgpu.__version__}, not {_WGPU}")
            from .driver import find_gpus

            self._gpus = find_gpus()
        except (ImportError, OSError, RuntimeError) as error:
            raise DeviceUnavailableError(
                f"WebGPU's packages cannot be used ({error}); pip install 'streamsched[webgpu]'"
            ) from error
        if not self._gpus:
            raise DeviceUnavailableError(_NO_DRIVER)
        # WebGPU does not tell how much memory a device has. On a Mac it is the host's.
        total = psutil.virtual_memory().total
        self._devices = [self._describe(*one, total) for one in enumerate(self._gpus)]

    def _describe(self, index: int, gpu: Gpu, total_memory: int) -> Device:
        info, limits = gpu.info, gpu.limits
        most = limits["max-compute-workgroups-per-dimension"]
        x, y, z = (limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz")
        largest = limits["max-buffer-size"]
        ours = Limits(
            max_grid=(most, most, most),
            max_block=(x, y, z),
            max_threads_per_block=limits["max-compute-invocations-per-workgroup"],
            max_shared_memory=limits["max-compute-workgroup-storage-size"],
            max_array_bytes=largest - largest % ALIGNMENT,
            max_argument_bytes=limits["max-storage-buffer-binding-size"],
            independent_streams=False,
        )
        arch = info["backend_type"] + " in software" * gpu.is_software
        details = info["device"], arch, total_memory, None, info["description"] or None
        return Device("webgpu", index, *details, ours, self)
