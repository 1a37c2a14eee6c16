from collections.abc import Callable, Iterable
from typing import Any, Final, final

from typing_extensions import disjoint_base

from .._arrays import Operand
from .._engine import Row
from .._memory import View
from .._runtime import DeviceState, Runtime, Scope

PLAIN: Final[frozenset[type]]

@final
class Declared:
    value: Any
    mode: int

@final
class Spot:
    root: str
    mode: int | None
    loose: bool
    def __init__(
        self,
        root: str,
        mode: int | None,
        loose: bool,
        parent: Spot,
        key: object,
        is_attribute: bool,
    ) -> None: ...

@disjoint_base
class Converter:
    def takes_whole(self, container: Any) -> bool: ...
    def __call__(self, leaf: Any, spot: Spot) -> Any: ...

@final
class Arguments(Converter):
    runtime: Runtime
    row: Row
    call: str
    hint: DeviceState | None
    def __init__(self, runtime: Runtime, row: Row, call: str) -> None: ...
    def add(self, array: Any, label: object, mode: int | None) -> View: ...
    def add_operand(self, operand: Operand, keeper: object) -> None: ...
    def add_uses(self, uses: Any) -> int: ...
    def require(self, state: DeviceState) -> int: ...
    def state(self, scope: Scope) -> DeviceState: ...

def read(array: Any) -> Any:
    """Declare that a task only reads an array or an object, or each array in a container."""

def overwrite(array: Any) -> Any:
    """Declare that a task writes all of an array, or of each, and does not need what it held."""

def unmarked(value: Any, mode: int | None = None) -> tuple[Any, int | None]: ...
def is_container(value: object, deep: bool = True) -> bool: ...
def enters(convert: object, value: object, deep: bool) -> bool: ...
def transform(
    value: Any,
    convert: Callable[[Any, Spot], Any],
    label: str = "",
    mode: int | None = None,
    deep: bool = True,
    fresh: bool = False,
) -> Any: ...
def leaves(arguments: Iterable[Any]) -> list[Any]: ...
def replace(
    arguments: Iterable[Any], convert: Callable[[Any], Any] | dict[int, Any]
) -> tuple[Any, ...]: ...
