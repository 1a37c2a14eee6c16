from collections.abc import Sequence
from types import TracebackType
from typing import Any

from typing_extensions import disjoint_base

from .poisons import Poisons
from .row import Access

@disjoint_base
class Failure:
    seen: bool
    traceback: TracebackType | None
    def __init__(self, name: str, error: BaseException, seen: bool = False) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def withdrawn(self) -> bool: ...
    @property
    def error(self) -> BaseException: ...
    @property
    def summary(self) -> str: ...

def release_before_collections(holder: Poisons) -> None: ...

@disjoint_base
class Ledger:
    def write_log(self) -> None: ...

@disjoint_base
class Payload:
    @property
    def nbytes(self) -> int: ...
    def borrowed(self) -> Sequence[Access]: ...
    def kept(self) -> object: ...

@disjoint_base
class Waiter: ...

@disjoint_base
class Members:
    @property
    def count(self) -> int: ...
    def futures(self, after: int = 0) -> list[Future]: ...

@disjoint_base
class Future:
    _name: str
    _context: Any
    _payload: Payload | None
    _failure: Failure | None
    _finished: bool
    _counted: bool
    _at_fault: bool
    _device: int
    _number: int
    _elapsed: float | None
    def __init__(self, name: str, context: Any = None, failure: Failure | None = None) -> None: ...
