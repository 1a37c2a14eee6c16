"""Awaiting another library's stream with no scheduler."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, Final

from .._backends import GPU_BACKENDS, Device, Platform, platform
from .._errors import DeviceUnavailableError
from . import waiting
from .blocking import off_loop
from .runtime import Core
from .stream import device_index_of, handle_of

#: One for each device that has been waited on. They park when idle, and last until exit.
_cores: Final[dict[tuple[Platform, int], Core]] = {}
_opening: Final = threading.Lock()


async def wait(stream: Any) -> None:
    """Wait for the work now on another library's stream: a `__cuda_stream__` object or a handle."""
    handle = handle_of(stream)
    own = getattr(stream, "_platform", None)
    gpus, index = own if isinstance(own, Platform) else _gpu(), device_index_of(stream)
    device = gpus.device_of_stream(handle) if index is None else gpus.device(index)
    if device is None:
        raise ValueError(f"the stream is on device {index}, which does not exist")
    core = _cores.get((device._platform, device.index))
    if core is None or core.engine.fault is not None:
        core = await off_loop(partial(_open, device))
    future = core.engine.submit("wait", [core.external.record(handle, 0, stream)])
    await waiting.wait(core.engine, future, True)


def _gpu() -> Platform:
    reasons = []
    for backend in GPU_BACKENDS:
        try:
            platform(backend).devices()
        except DeviceUnavailableError as error:
            reasons.append(str(error))
        else:
            return platform(backend)
    raise DeviceUnavailableError(
        f"there is no GPU whose stream this could be: {'; '.join(reasons)}"
    )


def _open(device: Device) -> Core:
    key = device._platform, device.index
    with _opening:
        old = _cores.get(key)
        if old is None or old.engine.fault is not None:
            _cores[key] = Core(device._platform.open([device]))
            if old is not None:
                old.engine.stop(False)
        return _cores[key]
