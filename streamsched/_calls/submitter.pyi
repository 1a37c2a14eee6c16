from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import disjoint_base

from .._arrays import Array
from .._runtime import After, Context, Task
from .kernel import Kernel

_Shape: TypeAlias = int | Sequence[int]
_Memory: TypeAlias = Array | NDArray[Any]

@disjoint_base
class Recording:
    _context: Context
    def __init__(self, context: Context) -> None: ...

@disjoint_base
class Submitter:
    _context: Context | None
    def _attach(self, context: Context) -> None: ...
    def launch(
        self,
        kernel: Kernel,
        *args: Any,
        grid: _Shape,
        block: _Shape,
        shared_memory: int = 0,
        uses: Any = None,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Run a kernel on the device of its arrays. `grid` counts blocks, and `block` threads."""

    def copy(
        self,
        dst: _Memory | Sequence[_Memory],
        src: _Memory | Sequence[_Memory],
        *,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Copy between any two arrays of equal shape and dtype, or between two lists of them."""

    def fill(
        self, dst: _Memory, value: Any, *, after: After = None, name: str | None = None
    ) -> Task[None]:
        """Set every element of an array."""

    def to_host(
        self, array: Array, *, after: After = None, name: str | None = None
    ) -> Task[NDArray[Any]]:
        """Download into a new NumPy array."""

    def to_device(self, host: ArrayLike) -> Array:
        """Return a new array, with the upload of a snapshot of `host` submitted."""

    def empty(self, shape: _Shape, dtype: DTypeLike) -> Array:
        """Return an uninitialised array on the current device."""

    def replay(
        self, graph: Recording, *, after: After = None, name: str | None = None
    ) -> Task[None]:
        """Run a captured graph as one task."""
