from collections.abc import Callable, Container, Iterable
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from .._engine import Access, Engine, Future, Payload, RegionSet, Tracker
from .allocator import CachingAllocator, Users
from .layout import Shape

MAX_DIMENSIONS: int

@final
class Extent:
    start: int
    stop: int
    tracker: Tracker
    device: int
    home: int | None
    is_readonly: bool
    def __init__(
        self,
        start: int,
        stop: int,
        tracker: Tracker,
        device: int,
        home: int | None,
        readonly: bool = False,
    ) -> None: ...

@final
class AddressBook:
    own: RegionSet[Any]
    def __init__(self, space: Tracker) -> None: ...
    def add(self, keeper: object, extent: Extent) -> int: ...
    def find(self, address: int, own_only: bool = False) -> list[tuple[object, Extent]]: ...

@final
class View:
    address: int
    nbytes: int
    shape: Shape
    dtype: np.dtype[Any]
    device: int
    contiguous: bool
    owner: object
    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None,
        dtype: np.dtype[Any],
        device: int,
        tracker: Tracker,
        owner: object = None,
    ) -> None: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def tracker(self) -> Tracker: ...
    @property
    def bounds(self) -> tuple[int, int]: ...
    def accesses(self, mode: int) -> tuple[Access, ...]: ...
    def access(self, mode: int = 0) -> Access: ...
    def overlaps(self, other: View) -> bool: ...
    def at(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None = None,
        dtype: np.dtype[Any] | None = None,
    ) -> View: ...
    def index(self, key: object) -> View: ...

def host_view(array: NDArray[Any], tracker: Tracker) -> View: ...
def ndarray_at(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any] | str,
    owner: object,
    readonly: bool = False,
) -> NDArray[Any]: ...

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

@final
class Export:
    allocation: Allocation
    def __init__(self, allocation: Allocation, holds_block: bool = True) -> None: ...

@disjoint_base
class BlockCache:
    engine: Engine
    consumers: dict[int, Users]
    exported: dict[int, int]
    export_ended: Callable[[], object]
    unfreed: list[int]
    in_transit: int
    allocated: int
    peak: int
    segment_size: int
    reserved: int
    has_busy_blocks: bool
    def __init__(self, engine: Engine, limit: int | None) -> None: ...
    def holds(self, start: int, stop: int) -> bool: ...
    def collect(self) -> None: ...
    def take(self, nbytes: int, size: int, any_fit: bool = False) -> Allocation | None: ...
    def grow(self, address: int, size: int) -> None: ...
    def reclaim(self, nbytes: int, size: int) -> Allocation | None: ...
    def take_over(self, serial: int, nbytes: int, users: Iterable[Future]) -> Allocation | None: ...
    def shed(self, below: int = ...) -> bool: ...
    def close(self, kept: Container[int]) -> None: ...

@final
class Slot(Payload):
    address: int

@final
class Slots:
    def __init__(self, address: int, size: int) -> None: ...
    def take(self, nbytes: int) -> Slot | None: ...
    def close(self, keeper: object) -> None: ...

@disjoint_base
class CopierBase:
    def __init__(self, pinned: BlockCache, slots: Slots) -> None: ...
