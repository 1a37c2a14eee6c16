from typing import Any, Self, TypeVar

import numpy as np
from typing_extensions import disjoint_base

from .._memory import Allocation, Shape, View
from .._runtime import DeviceState

_A = TypeVar("_A", bound=ArrayBase)

@disjoint_base
class ArrayBase:
    _state: DeviceState
    _view: View
    _allocation: Allocation | None
    _readonly: bool
    _export: object
    def __init__(
        self,
        state: DeviceState,
        view: View,
        allocation: Allocation | None = None,
        readonly: bool = False,
    ) -> None: ...
    def _index(self, key: Any) -> Self: ...
    def _with(self, view: View) -> Self: ...

def packed_array(
    kind: type[_A],
    state: DeviceState,
    allocation: Allocation,
    shape: Shape,
    dtype: np.dtype[Any],
    device: int,
) -> _A: ...
