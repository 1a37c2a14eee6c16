from collections.abc import Sequence
from typing import Any, Final, final

from typing_extensions import disjoint_base

from .._backends import Function
from .._engine import Access, Row, Step
from .._runtime import Planner, Runtime, Scope
from .globals import Uses

FIRST_ARGUMENT: Final[int]

@final
class Launcher(Planner):
    runtime: Runtime
    name: str
    module: object
    def __init__(
        self,
        runtime: Runtime,
        name: str,
        functions: Sequence[Function],
        uses: Sequence[Uses],
        module: object,
        strided: bool = False,
    ) -> None: ...
    def layout(self, place: int) -> tuple[int, int, int]: ...
    def globals(self) -> tuple[Access, ...]: ...
    def draft(self, row: Row, scope: Scope, arguments: tuple[Any, ...]) -> Step: ...

@disjoint_base
class KernelBase:
    _launcher: Launcher
    def __init__(self, launcher: Launcher) -> None: ...
