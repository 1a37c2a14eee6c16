from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from .._memory import EXTENSIONS as EXTENSIONS
from .._memory import Allocation, Shape, View
from .._runtime import DeviceState, Runtime

_A = TypeVar("_A", bound=ArrayBase)

@disjoint_base
class ArrayBase:
    _state: DeviceState
    _view: View
    _allocation: Allocation | None
    _readonly: bool
    _export: object
    _form: Any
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
def view_of(runtime: Runtime, call: str, label: object, value: Any, mode: int) -> View: ...
def view_of_host(runtime: Runtime, array: NDArray[Any]) -> View: ...
def make_capsule(
    view: View, owner: object, kind: int, index: int, versioned: bool, readonly: bool
) -> Any: ...
def publish(array: ArrayBase) -> int: ...
