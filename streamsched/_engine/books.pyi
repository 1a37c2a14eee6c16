from collections.abc import Callable
from typing import Final

from typing_extensions import disjoint_base

from .._backends.native import Driver
from .future import Failure
from .poisons import Poisons

ABORTED: Final[str]

@disjoint_base
class Books:
    driver: Driver
    submitted: int
    completed: int
    failed: int
    cancelled: int
    pending: int
    held_bytes: int
    fault: Failure | None
    forked: bool
    on_change: Callable[..., None] | None
    poisons: Poisons
    def abandon(self, reason: str, patience: float = ...) -> None: ...
    def lose(self, cause: BaseException) -> None: ...
