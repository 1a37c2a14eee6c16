from collections.abc import Sequence
from typing import NamedTuple, final

from typing_extensions import disjoint_base

from .._calls import Parameter, Replayable
from .._runtime import Runtime
from .capture import Captured

@final
class Binding:
    def __init__(
        self,
        parameter: Parameter,
        sites: Sequence[tuple[int, int, int, int]],
        modes: Sequence[int],
        alignment: int,
    ) -> None: ...

@disjoint_base
class Recording(Replayable):
    def __init__(self, runtime: Runtime) -> None: ...

class Item(NamedTuple):
    task: int | None
    device: int
    deps: list[int]

class Turn(NamedTuple):
    item: int
    stream: int
    waits: list[int]
    records: bool

def dependencies(tasks: Sequence[Captured], first: int = 0) -> list[Item]: ...
def schedule(items: Sequence[Item], width: int) -> list[Turn]: ...
