from collections.abc import Sequence
from typing import Any, final

from typing_extensions import disjoint_base

from .._arrays import Operand
from .._backends import Function, Parameter
from .._engine import Access, Step
from .._engine.future import Payload
from .._runtime import Context, DeviceState
from .globals import Uses
from .sizes import Sizes

@final
class Declared:
    value: Any
    mode: int

def is_container(value: object, deep: bool = True) -> bool: ...
def read(array: Any) -> Any:
    """Declare that a task only reads an array, or each array in a container."""

def overwrite(array: Any) -> Any:
    """Declare that a task writes all of an array, or of each, and does not need what it held."""

@final
class Loan(Payload): ...

@final
class Launcher(Payload):
    context: Context
    name: str
    module: object
    slots: tuple[tuple[Parameter, str], ...]
    def __init__(
        self,
        context: Context,
        name: str,
        functions: Sequence[Function],
        uses: Sequence[Uses],
        module: object,
    ) -> None: ...
    def globals(self) -> tuple[Access, ...]: ...
    def step(
        self, args: tuple[Any, ...], given: Sizes, state: DeviceState
    ) -> tuple[Step, list[Operand]]: ...

@disjoint_base
class KernelBase:
    _launcher: Launcher
    def __init__(self, launcher: Launcher) -> None: ...
