"""An open scheduler's threads and streams, its scopes, its tasks, and waiting for them."""

from .admission import Collector, DeviceState, Scope
from .blocking import context_for_thread, is_on_loop, off_loop
from .capacity import wait_for_memory, wait_for_room
from .closing import close
from .completion import as_completed
from .context import Context
from .external import CapturingError
from .runtime import Runtime
from .semaphore import Semaphore
from .stream import Stream, handle_of, owner_of
from .task import After, Group, Task, futures_of, raise_first
from .waiting import is_blocking, run_blocking, wait, wait_for_all

__all__ = [
    "After",
    "CapturingError",
    "Collector",
    "Context",
    "DeviceState",
    "Group",
    "Runtime",
    "Scope",
    "Semaphore",
    "Stream",
    "Task",
    "as_completed",
    "close",
    "context_for_thread",
    "futures_of",
    "handle_of",
    "is_blocking",
    "is_on_loop",
    "off_loop",
    "owner_of",
    "raise_first",
    "run_blocking",
    "wait",
    "wait_for_all",
    "wait_for_memory",
    "wait_for_room",
]
