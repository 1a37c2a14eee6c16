"""Awaitable GPU work: a graph of copies and launches, mapped onto CUDA, HIP or CPU streams."""

import importlib as _importlib
import typing as _typing

from ._errors import (
    BacklogError,
    ClosedError,
    CompileError,
    DependencyError,
    DeviceError,
    DeviceLostError,
    DeviceUnavailableError,
    Error,
    HazardError,
    OutOfMemoryError,
    TaskCancelledError,
)

if _typing.TYPE_CHECKING:
    from ._api.array import Array
    from ._api.discovery import devices
    from ._api.graph import Graph
    from ._api.kernel import Kernel, Module
    from ._api.operands import overwrite, read
    from ._api.scheduler import Scheduler
    from ._api.stream import Stream
    from ._api.task import Group, Task
    from ._api.wait import wait
    from ._backends.device import Device

__version__ = "0.1.0"

__all__ = [
    "Array",
    "BacklogError",
    "ClosedError",
    "CompileError",
    "DependencyError",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "DeviceUnavailableError",
    "Error",
    "Graph",
    "Group",
    "HazardError",
    "Kernel",
    "Module",
    "OutOfMemoryError",
    "Scheduler",
    "Stream",
    "Task",
    "TaskCancelledError",
    "devices",
    "overwrite",
    "read",
    "wait",
]

# Imported on first use, so that the pytest plugin costs other projects' test runs nothing.
_HOMES = {
    "Array": "_api.array",
    "Device": "_backends.device",
    "Graph": "_api.graph",
    "Group": "_api.task",
    "Kernel": "_api.kernel",
    "Module": "_api.kernel",
    "Scheduler": "_api.scheduler",
    "Stream": "_api.stream",
    "Task": "_api.task",
    "devices": "_api.discovery",
    "overwrite": "_api.operands",
    "read": "_api.operands",
    "wait": "_api.wait",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            _importlib.import_module(f".{_HOMES[name]}", __name__), name
        )
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
