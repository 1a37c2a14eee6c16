from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from .._engine import Access, Tracker
from .layout import Shape

MAX_DIMENSIONS: int

@final
class View:
    address: int
    nbytes: int
    shape: Shape
    dtype: np.dtype[Any]
    device: int
    contiguous: bool
    owner: object
    def __init__(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None,
        dtype: np.dtype[Any],
        device: int,
        tracker: Tracker,
        owner: object = None,
    ) -> None: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def tracker(self) -> Tracker: ...
    @property
    def bounds(self) -> tuple[int, int]: ...
    def accesses(self, mode: int) -> tuple[Access, ...]: ...
    def overlaps(self, other: View) -> bool: ...
    def at(
        self,
        address: int,
        shape: Shape,
        strides: Shape | None = None,
        dtype: np.dtype[Any] | None = None,
    ) -> View: ...
    def index(self, key: object) -> View: ...

def host_view(array: NDArray[Any], tracker: Tracker) -> View: ...
def ndarray_at(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any] | str,
    owner: object,
    readonly: bool = False,
) -> NDArray[Any]: ...
