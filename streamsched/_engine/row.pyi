from collections.abc import Sequence
from typing import Any, ClassVar, Final

from typing_extensions import disjoint_base

from .._backends import Command
from .._backends.native import Driver
from .future import Payload
from .step import Step

READS: Final[int]
WRITES: Final[int]
PROVISIONAL: Final[int]
INCIDENTAL: Final[int]
MENDS: Final[int]
READ: Final[int]
OVERWRITE: Final[int]
UPDATE: Final[int]
OBSERVE: Final[int]
FENCE: Final[int]
WINDOW: Final[int]
MAX_WEIGHT: Final[int]

@disjoint_base
class Tracker:
    def __init__(self, start: int = 0, nbytes: int = 0) -> None: ...
    @property
    def start(self) -> int: ...
    @property
    def stop(self) -> int: ...
    def whole(self, mode: int) -> Access: ...

@disjoint_base
class Access:
    @property
    def owner(self) -> object: ...
    @property
    def mode(self) -> int: ...
    @property
    def tracker(self) -> int: ...
    @property
    def region(self) -> tuple[int, int, tuple[tuple[int, int], ...]]: ...
    @property
    def is_by_address(self) -> bool: ...
    def overlaps(self, other: Access) -> bool: ...
    def with_mode(self, mode: int) -> Access: ...
    def without_owner(self) -> Access: ...
    def shadow(self) -> Access: ...

@disjoint_base
class Program:
    RUN: ClassVar[int]
    RECORD: ClassVar[int]
    WAIT: ClassVar[int]
    RUN_OWN: ClassVar[int]
    UPDATE: ClassVar[int]
    def __init__(
        self,
        driver: Driver,
        streams: Sequence[tuple[int, Any]],
        commands: Sequence[Command],
        instructions: Sequence[tuple[int, int, int]],
        slots: Sequence[tuple[int, int]] = (),
    ) -> None: ...

@disjoint_base
class Row(Payload):
    def __init__(self, driver: Driver, steps: Sequence[Step], reusable: bool = False) -> None: ...
    def accesses(self, mode: int) -> list[Access]: ...
