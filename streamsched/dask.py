"""Gives each Dask worker one scheduler, on a device of its own. Dask does the distribution."""

from __future__ import annotations

import asyncio
import inspect
import itertools
import os
import re
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

try:
    import locket
    from distributed import Worker, WorkerPlugin, get_worker
except ModuleNotFoundError as _error:
    _error.add_note("streamsched.dask needs Dask: pip install 'streamsched[dask]'")
    raise

from ._backends import platform, resolve
from ._backends.device import Device
from ._scheduler import Scheduler
from ._torch import devices as names

__all__ = ["DevicePlugin", "get_scheduler", "run"]

_T = TypeVar("_T")


class DevicePlugin(WorkerPlugin):  # type: ignore[misc]
    """Opens a `Scheduler` on each worker: `client.register_plugin(DevicePlugin())`.

    A machine's workers each take one of `devices`, and share only once all are taken. The default
    is `STREAMSCHED_DEVICE`, else every GPU, else the CPU. `options` go to `Scheduler`.

    Each worker has its own copy of the plugin, which belongs to its event loop.
    """

    name = "streamsched"

    def __init__(self, devices: str | Sequence[str] = "auto", **options: Any) -> None:
        # Names, because the client's machine need not have the workers' devices.
        if not isinstance(devices, Sequence) or not all(isinstance(one, str) for one in devices):
            raise TypeError(f"devices are names such as ['cuda:0', 'cuda:1'], not {devices!r}")
        Scheduler("cpu", **options)  # It opens nothing, and refuses a mistake on the client.
        self._devices = devices
        self._options = options
        #: By worker, since workers in one process may be given the very same plugin.
        self._opened: dict[str, tuple[Scheduler, AsyncExitStack]] = {}

    async def setup(self, worker: Worker) -> None:
        devices = await asyncio.to_thread(_candidates, self._devices)
        async with AsyncExitStack() as stack:
            device = _claim(devices, Path(worker.local_directory).parent, stack)
            sched = await stack.enter_async_context(Scheduler(device, **self._options))
            self._opened[worker.id] = sched, stack.pop_all()

    async def teardown(self, worker: Worker) -> None:
        if worker.id in self._opened:
            await self._opened.pop(worker.id)[1].aclose()


def get_scheduler() -> Scheduler:
    """Return this worker's scheduler. Submit to it from an `async def` task, or through `run`."""
    worker = _worker()
    plugin = worker.plugins.get(DevicePlugin.name)
    if not isinstance(plugin, DevicePlugin) or worker.id not in plugin._opened:
        raise RuntimeError(
            "this worker has no scheduler; call client.register_plugin(DevicePlugin()), "
            "or see the worker's log for why that failed"
        )
    return plugin._opened[worker.id][0]


def run(fn: Callable[..., Coroutine[Any, Any, _T]], /, *args: Any, **kwargs: Any) -> _T:
    """From a synchronous task, run an async function on the worker's loop and return its result."""
    loop = _worker().loop.asyncio_loop
    if not inspect.iscoroutinefunction(fn):
        raise TypeError(f"run takes an async function, not {fn!r}")
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError("run would block the event loop; await the function instead")
    result: _T = asyncio.run_coroutine_threadsafe(fn(*args, **kwargs), loop).result()
    return result


def _worker() -> Worker:
    try:
        return get_worker()
    except ValueError:
        raise RuntimeError("there is no Dask worker here; call this inside a task") from None


def _candidates(wanted: str | Sequence[str]) -> list[Device]:
    devices = resolve(names.ours(wanted))
    if wanted != "auto" or os.environ.get("STREAMSCHED_DEVICE", "").strip() not in ("", "auto"):
        return devices
    if devices[0].backend == "cpu":
        return resolve([f"cpu:{index}" for index in range(os.cpu_count() or 1)])
    return platform(devices[0].backend).devices()


def _claim(devices: list[Device], folder: Path, stack: AsyncExitStack) -> Device:
    """Take the device with the fewest workers, until the stack closes.

    A claim is a file lock in the workers' scratch folder. The system drops a dead worker's locks,
    so its replacement gets its device.
    """
    seats = ((turn, device) for turn in itertools.count() for device in devices)
    while True:
        turn, device = next(seats)
        # Not the index, because CUDA_VISIBLE_DEVICES can number GPUs differently in each worker.
        identity = device._uuid or device.pci_bus_id or device
        seat = f"streamsched-{socket.gethostname()}-{identity}-{turn}"
        with suppress(locket.LockError):
            stack.enter_context(locket.lock_file(str(folder / re.sub(r"\W", "-", seat)), timeout=0))
            return device
