from contextvars import ContextVar
from typing import Any, final

from typing_extensions import disjoint_base

from .._backends import Device
from .._engine import Engine, Future, Members, Row
from .._memory import CachingAllocator
from .context import Context
from .task import Task

@final
class DeviceState:
    context: Context
    number: int
    device: Device
    allocator: CachingAllocator
    def __init__(
        self, context: Context, number: int, device: Device, allocator: CachingAllocator
    ) -> None: ...

@disjoint_base
class Collector(Members):
    def close(self) -> None: ...
    def is_mine(self) -> bool: ...

@final
class Scope:
    state: DeviceState
    stream: int
    groups: tuple[Collector, ...]
    chosen: bool
    def __init__(self, state: DeviceState) -> None: ...
    def on(self, state: DeviceState, stream: int = ...) -> Scope: ...
    def off_stream(self) -> Scope: ...
    def in_group(self, group: Collector) -> Scope: ...
    def in_capture(self, capture: Collector) -> Scope: ...
    def misplaced(self, name: str, device: int) -> ValueError: ...
    @property
    def capture(self) -> Any: ...

@disjoint_base
class Admission:
    engine: Engine
    check: bool
    closed: bool
    scopes: ContextVar[Scope]
    symbols: int
    def __init__(
        self, engine: Engine, first: DeviceState, max_pending: int, check: bool, task_type: type
    ) -> None: ...
    @property
    def scope(self) -> Scope: ...
    def admit(self, live_call: str | None = None) -> Scope: ...
    def refuse_capture(self, call: str) -> None: ...
    def require_open(self) -> None: ...
    def require_usable(self) -> int: ...
    def submit(
        self, name: str, row: Row, scope: Scope, after: tuple[Future, ...] | None, value: object
    ) -> Task[Any]: ...
