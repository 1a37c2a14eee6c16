"""Finding devices, and reading what the user calls them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import warnings
from typing import Final

from .._errors import DeviceUnavailableError
from .base import Platform
from .device import Device

GPU_BACKENDS: Final = ("cuda", "hip")
#: WebGPU takes other kernels, so it comes last, and `"auto"` never chooses it.
BACKENDS: Final = (*GPU_BACKENDS, "cpu", "webgpu")


@functools.cache
def platform(backend: str) -> Platform:
    module = importlib.import_module(f"streamsched._backends.{backend}")
    found: Platform = getattr(module, f"{backend.capitalize()}Platform")()
    return found


def devices() -> list[Device]:
    """List the usable devices: CUDA, HIP, `cpu:0`, then WebGPU. The first call loads drivers."""
    found = []
    for backend in BACKENDS:
        with contextlib.suppress(DeviceUnavailableError):
            found += platform(backend).devices()
    return found


def resolve(wanted: object) -> list[Device]:
    """Return the devices that `Scheduler`'s first argument stands for."""
    if isinstance(wanted, str) and wanted == "auto":
        setting = os.environ.get("STREAMSCHED_DEVICE", "").strip() or "auto"
        if setting == "auto":
            return [_best()]
        try:
            return resolve([name.strip() for name in setting.split(",")])
        except (ValueError, DeviceUnavailableError) as error:
            raise type(error)(f"STREAMSCHED_DEVICE={setting}: {error}") from None
    own = getattr(wanted, "_platform", None)
    if isinstance(own, Platform) and not isinstance(wanted, Device):
        return own.devices()
    chosen = [_device(one) for one in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    names = ", ".join(map(str, chosen))
    if not chosen:
        raise ValueError("the list of devices is empty")
    if any(device.backend != chosen[0].backend for device in chosen):
        raise ValueError(f"a scheduler takes devices of one back end, not {names}")
    if len({device.index for device in chosen}) < len(chosen):
        raise ValueError(f"a device is named twice in {names}")
    return chosen


def _device(wanted: object) -> Device:
    if isinstance(wanted, Device):
        return wanted
    if not isinstance(wanted, str):
        raise TypeError(f"a device is a name or a Device, not {type(wanted).__name__}")
    match = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", wanted)
    if match is None or match[1] not in BACKENDS:
        raise ValueError(f"{wanted!r} is no device; names look like 'cpu', 'cuda:1' or 'webgpu'")
    device = platform(match[1]).device(int(match[2] or 0))
    if device is None:
        present = ", ".join(map(str, platform(match[1]).devices()))
        raise DeviceUnavailableError(f"there is no {wanted}; this machine has {present}")
    return device


def _best() -> Device:
    reasons = []
    for backend in GPU_BACKENDS:
        try:
            return platform(backend).devices()[0]
        except DeviceUnavailableError as error:
            if platform(backend).driver_installed():
                reasons.append(str(error))
    try:
        cpu = platform("cpu").devices()[0]
    except DeviceUnavailableError as error:
        raise DeviceUnavailableError(
            "; ".join(["no GPU can be used", *reasons, str(error)])
        ) from None
    if reasons:
        message = f"running on the CPU although a GPU driver is installed: {'; '.join(reasons)}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return cpu
