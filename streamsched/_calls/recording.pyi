from collections.abc import Sequence
from typing import final

from typing_extensions import disjoint_base

from .._runtime import Context
from .placeholders import Parameter

@final
class Inlet:
    def __init__(
        self,
        parameter: Parameter,
        sites: Sequence[tuple[int, int, int, int]],
        modes: Sequence[int],
        alignment: int,
    ) -> None: ...

@disjoint_base
class Recording:
    _context: Context
    _borrows: bool
    def __init__(self, context: Context) -> None: ...
