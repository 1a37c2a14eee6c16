"""Awaiting another library's stream with no scheduler."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, Final

from .._backends import GPU_BACKENDS, Device, Platform, platform
from .._engine import Engine
from .._errors import DeviceUnavailableError
from . import native, process
from .blocking import off_loop
from .external import External
from .stream import device_index_of, handle_of

#: One for each device that has been waited on. They park when idle, and last until exit.
_engines: Final[dict[tuple[Platform, int], Engine]] = {}
_opening: Final = threading.Lock()


async def wait(stream: Any) -> None:
    """Wait for the work now on another library's stream: a `__cuda_stream__` object or a handle."""
    handle = handle_of(stream)
    own = getattr(stream, "_platform", None)
    gpus, index = own if isinstance(own, Platform) else _gpu(), device_index_of(stream)
    device = gpus.device_of_stream(handle) if index is None else gpus.device(index)
    if device is None:
        raise ValueError(f"the stream is on device {index}, which does not exist")
    engine = _engines.get((device._platform, device.index))
    if engine is None or engine.fault is not None:
        engine = await off_loop(partial(_open, device))
    future = engine.submit("wait", [External(engine).record(handle, 0, stream)])
    await native.wait(engine, future, True)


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


def _open(device: Device) -> Engine:
    key = device._platform, device.index
    with _opening:
        old = _engines.get(key)
        if old is None or old.fault is not None:
            process.start(engine := Engine(device._platform.open([device])))
            _engines[key] = engine
            if old is not None:
                old.threads.stop(False)
        return _engines[key]
