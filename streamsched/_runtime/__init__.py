"""An open scheduler's threads and streams, its scopes, its tasks, and waiting for them."""

from .admission import Collector, DeviceState, Scope
from .capacity import wait_for_memory, wait_for_room
from .closing import close
from .context import Context
from .external import CapturingError
from .runtime import Runtime
from .stream import Stream, handle_of
from .task import After, Group, Task, futures_of, raise_first
from .waiting import wait, wait_for_all

__all__ = [
    "After",
    "CapturingError",
    "Collector",
    "Context",
    "DeviceState",
    "Group",
    "Runtime",
    "Scope",
    "Stream",
    "Task",
    "close",
    "futures_of",
    "handle_of",
    "raise_first",
    "wait",
    "wait_for_all",
    "wait_for_memory",
    "wait_for_room",
]
