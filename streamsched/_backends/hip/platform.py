"""Finding AMD GPUs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..._errors import DeviceError, DeviceUnavailableError
from ..base import DEFAULT_STREAMS, Backend, Platform
from ..device import Device, Limits
from .backend import HipBackend
from .driver import HipDriver, load_driver


class HipPlatform(Platform):
    def devices(self) -> list[Device]:
        driver = load_driver()
        try:
            count = driver.call(driver.api.hipGetDeviceCount)
            return [self._describe(driver, index) for index in range(count)]
        except DeviceError as error:
            raise DeviceUnavailableError(
                f"cannot list the HIP devices ({error}); check that rocminfo works"
            ) from error

    def _describe(self, driver: HipDriver, index: int) -> Device:
        found = driver.call(driver.api.hipGetDeviceProperties, index)
        version = driver.call(driver.api.hipDriverGetVersion)
        limits = Limits(
            max_grid=tuple(found.maxGridSize),
            max_block=tuple(found.maxThreadsDim),
            max_threads_per_block=found.maxThreadsPerBlock,
            # The hardware takes a 32-bit count of threads, and the runtime cuts a larger one short.
            max_threads_per_dimension=2**32 - 1,
            max_shared_memory=found.sharedMemPerBlock,
            max_pitch=min(found.memPitch, 2**31 - 1),
            warp_size=found.warpSize,
            multiprocessors=found.multiProcessorCount,
        )
        return Device(
            backend="hip",
            index=index,
            name=_text(found.name),
            arch=_text(found.gcnArchName),
            total_memory=found.totalGlobalMem,
            pci_bus_id=_text(driver.call(driver.api.hipDeviceGetPCIBusId, 64, index)),
            driver_version=f"{version // 10**7}.{version // 10**5 % 100}.{version % 10**5}",
            limits=limits,
            _platform=self,
        )

    def open(self, devices: Sequence[Device]) -> Backend:
        return HipBackend(load_driver(), devices)

    def driver_installed(self) -> bool:
        return os.path.exists("/dev/kfd")

    def device_of_stream(self, handle: int) -> Device:
        devices = self.devices()
        driver = load_driver()
        if handle in DEFAULT_STREAMS:
            return devices[int(driver.call(driver.api.hipGetDevice))]
        return devices[int(driver.call(driver.api.hipStreamGetDevice, handle))]


def _text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.partition("\0")[0]
