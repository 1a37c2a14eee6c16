"""An open scheduler: its scopes, `submit` and its stages, tasks, waiting and ending."""

from .blocking import context_for_thread, off_loop, running_loop
from .completion import as_completed
from .consumers import Consumers, Use
from .external import CapturingError, Consumer
from .native import (
    Collector,
    DeviceState,
    Planner,
    Scope,
    call_unblocked,
    current_caller,
    is_blocking,
    run_blocking,
    wait,
    wait_for_all,
)
from .runtime import Options, Runtime
from .scopes import collecting, entered, scope_at, scope_on
from .stream import Stream, handle_of, owner_of
from .task import After, Group, Task, futures_of, raise_first

__all__ = [
    "After",
    "CapturingError",
    "Collector",
    "Consumer",
    "Consumers",
    "DeviceState",
    "Group",
    "Options",
    "Planner",
    "Runtime",
    "Scope",
    "Stream",
    "Task",
    "Use",
    "as_completed",
    "call_unblocked",
    "collecting",
    "context_for_thread",
    "current_caller",
    "entered",
    "futures_of",
    "handle_of",
    "is_blocking",
    "off_loop",
    "owner_of",
    "raise_first",
    "run_blocking",
    "running_loop",
    "scope_at",
    "scope_on",
    "wait",
    "wait_for_all",
]
