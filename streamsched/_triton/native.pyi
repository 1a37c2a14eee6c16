from collections.abc import Iterable, Sequence
from typing import Any, final

from typing_extensions import disjoint_base

from .._calls import Launchable
from .._kernels import Launcher
from .._runtime import DeviceState

DIVISIBLE: int
ONE: int
WIDE: int
UNSIGNED: int

def traits(value: object) -> int: ...

@final
class Repeat:
    def __init__(
        self,
        launcher: Launcher,
        block: int,
        shared_memory: int,
        picks: tuple[int, ...],
        rest: tuple[Any, ...],
        implied: dict[str, Any],
        keep: object,
    ) -> None: ...

@disjoint_base
class Specialised(Launchable):
    def __init__(
        self,
        names: Sequence[str],
        free: Iterable[str],
        by_identity: tuple[type, ...],
        watched: list[tuple[dict[str, Any], str, Any]],
        completes: bool,
    ) -> None: ...
    def remember(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], state: DeviceState, repeat: Repeat
    ) -> None: ...
