from collections.abc import Container, Iterable
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from .._engine import Engine, Future, Tracker
from .._engine.future import Payload
from .allocator import CachingAllocator

MAX_SLOT: int

@final
class Allocation:
    cache: CachingAllocator
    dtype: np.dtype[Any] | None
    address: int
    size: int
    segment: int
    serial: int
    tracker: Tracker
    def sublet(self, dtype: np.dtype[Any]) -> Allocation: ...

@disjoint_base
class BlockCache:
    engine: Engine
    consumers: dict[int, Any]
    allocated: int
    peak: int
    segment_size: int
    reserved: int
    has_busy_blocks: bool
    def __init__(self, engine: Engine, limit: int | None) -> None: ...
    def holds(self, start: int, stop: int) -> bool: ...
    def collect(self) -> int: ...
    def take(self, nbytes: int, size: int, any_fit: bool = False) -> Allocation | None: ...
    def grow(self, address: int, size: int) -> None: ...
    def reclaim(self, nbytes: int, size: int) -> Allocation | None: ...
    def take_over(self, serial: int, nbytes: int, users: Iterable[Future]) -> Allocation | None: ...
    def shed(self, below: int = ...) -> list[int]: ...
    def close(self, kept: Container[int]) -> list[int]: ...

@final
class Slot(Payload):
    address: int

@final
class Slots:
    def __init__(self, address: int, size: int) -> None: ...
    def take(self, nbytes: int) -> Slot | None: ...
    def close(self, keeper: object) -> None: ...
