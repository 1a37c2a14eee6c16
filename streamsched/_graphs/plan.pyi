from collections.abc import Sequence
from typing import NamedTuple

from .._calls import Captured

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
