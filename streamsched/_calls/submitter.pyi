from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, overload, type_check_only

from _typeshed import DataclassInstance
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from .._arrays import Array, DType
from .._runtime import After, Context, Task
from .kernel import Kernel

_Shape: TypeAlias = int | Sequence[int]
_Memory: TypeAlias = Array | NDArray[Any] | _Tensor
_K = TypeVar("_K")
_Dataclass = TypeVar("_Dataclass", bound=DataclassInstance)

@type_check_only
class _Tensor(Protocol):
    def data_ptr(self) -> int: ...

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
        cooperative: bool = False,
        cluster: _Shape | None = None,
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

    @overload
    def to_host(
        self, array: Array, *, after: After = None, name: str | None = None
    ) -> Task[NDArray[Any]]:
        """Download an array, or each one in a container or in a task's result, in one task."""

    @overload
    def to_host(
        self, array: dict[_K, Array], *, after: After = None, name: str | None = None
    ) -> Task[dict[_K, NDArray[Any]]]: ...
    @overload
    def to_host(
        self, array: list[Array], *, after: After = None, name: str | None = None
    ) -> Task[list[NDArray[Any]]]: ...
    @overload
    def to_host(
        self, array: object, *, after: After = None, name: str | None = None
    ) -> Task[Any]: ...
    @overload
    def to_device(self, host: ArrayLike) -> Array:
        """Return a new array, with the upload of a snapshot of `host` submitted.

        A mapping or a dataclass comes back with each of its arrays uploaded.
        """

    @overload
    def to_device(self, host: dict[_K, NDArray[Any]]) -> dict[_K, Array]: ...
    @overload
    def to_device(self, host: Mapping[_K, object]) -> Mapping[_K, Any]: ...
    @overload
    def to_device(self, host: _Dataclass) -> _Dataclass: ...
    def empty(self, shape: _Shape, dtype: DType) -> Array:
        """Return an uninitialised array on the current device."""

    def replay(
        self, graph: Recording, *, after: After = None, name: str | None = None
    ) -> Task[None]:
        """Run a captured graph as one task."""
