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
    from ._arrays import Array
    from ._backends import Device, devices
    from ._block import block
    from ._calls import Parameter
    from ._containers import overwrite, read
    from ._graphs import Graph
    from ._kernels import Kernel, Module
    from ._mirrors import Mirror
    from ._prefetch import prefetch
    from ._runtime import Group, Stream, Task, as_completed
    from ._runtime.lone_wait import wait
    from ._scheduler import Scheduler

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
    "Mirror",
    "Module",
    "OutOfMemoryError",
    "Parameter",
    "Scheduler",
    "Stream",
    "Task",
    "TaskCancelledError",
    "as_completed",
    "block",
    "devices",
    "overwrite",
    "prefetch",
    "read",
    "wait",
]

# Imported on first use, so that the pytest plugin costs other projects' test runs nothing.
_HOMES = {
    "Array": "_arrays",
    "Device": "_backends",
    "Graph": "_graphs",
    "Group": "_runtime",
    "Kernel": "_kernels",
    "Mirror": "_mirrors",
    "Module": "_kernels",
    "Parameter": "_calls",
    "Scheduler": "_scheduler",
    "Stream": "_runtime",
    "Task": "_runtime",
    "as_completed": "_runtime",
    "block": "_block",
    "devices": "_backends",
    "overwrite": "_containers",
    "prefetch": "_prefetch",
    "read": "_containers",
    "wait": "_runtime.lone_wait",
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
