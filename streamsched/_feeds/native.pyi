from collections.abc import Callable, Hashable
from typing import Any, final

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from .._engine import Future
from .._runtime import Runtime, Task

@final
class Request:
    intake: Intake
    kind: tuple[Any, Hashable]
    parts: list[Any]
    task: Task[Any]
    priority: int
    batch: list[Future] | None
    def explain(self) -> str: ...

@disjoint_base
class Intake:
    _has_room: bool
    def __init__(
        self,
        runtime: Runtime,
        max_size: int,
        key: Callable[[Any], Hashable] | None,
        size: Callable[[Any], int] | None,
        is_stacked: bool,
    ) -> None: ...
    def __call__(self, given: Any) -> Task[Any]: ...
    def _has_waiting(self) -> bool: ...
    def _take(self) -> tuple[list[Request], list[Future]]: ...

def request_of(task: Future) -> Request | None: ...
def copied_rows(array: NDArray[Any]) -> list[NDArray[Any]]: ...
