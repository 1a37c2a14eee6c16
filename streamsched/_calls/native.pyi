from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, final, overload, type_check_only

from _typeshed import DataclassInstance
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from .._arrays import Array, DType, Placeholder
from .._backends import DEFAULT_STREAMS as DEFAULT_STREAMS
from .._containers import COPYABLE as COPYABLE
from .._containers import Converter
from .._engine import Future, Row, Step
from .._kernels import Kernel
from .._memory import View
from .._runtime import After, Planner, Runtime, Scope, Task
from .adapters import Adapter
from .parameter import Parameter

_Shape: TypeAlias = int | Sequence[int]
_Extent: TypeAlias = int | Parameter | Sequence[int | Parameter]
_Memory: TypeAlias = Array | Placeholder | NDArray[Any] | _Tensor
_Container: TypeAlias = Sequence[object] | Mapping[Any, object] | DataclassInstance
_T = TypeVar("_T")
_K = TypeVar("_K")
_Dataclass = TypeVar("_Dataclass", bound=DataclassInstance)

@type_check_only
class _Tensor(Protocol):
    def data_ptr(self) -> int: ...

@type_check_only
class _TritonKernel(Protocol):
    def warmup(self, *args: Any, grid: Any, **kwargs: Any) -> Any: ...

COPY: Planner
ZEROS: object

def submit_call(
    planner: Planner, arguments: tuple[Any, ...], scope: Scope, name: str, after: tuple[Future, ...]
) -> Task[Any]: ...
def name_of(name: object, default: str) -> str: ...
def copyable(runtime: Runtime, call: str, label: object, value: Any, mode: int) -> View: ...
def bytes_of(scope: Scope, call: str, label: object, array: NDArray[Any]) -> bytes: ...
def calls_function(runtime: Runtime, step: Step) -> bool: ...
def run_function(
    runtime: Runtime,
    on_stream: bool,
    fn: Callable[..., _T],
    arguments: tuple[Any, ...],
    after: After,
    name: str | None,
) -> Task[_T]: ...

@disjoint_base
class Mover(Converter):
    scope: Scope
    call: str
    only_dense: bool
    def __init__(self, scope: Scope, call: str) -> None: ...
    def move(self, batch: Any) -> Any: ...
    def upload(self, leaf: Any, source: NDArray[Any], label: object) -> Any: ...
    def move_tensor(self, tensor: Any, label: object) -> Any: ...
    def move_whole(self, value: Any, label: object) -> Any: ...
    def snapshot(self, row: Row, target: View, source: View) -> None: ...
    def place(self, view: View, label: object) -> Array: ...

@final
class Call:
    def __call__(self, number: int = ...) -> Any: ...
    def adapt(self, adapter: Adapter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

@final
class Downloads(Converter):
    result: Any
    pairs: list[tuple[NDArray[Any], View]]
    def __init__(self, runtime: Runtime, name: str, value: Any, label: str) -> None: ...

@disjoint_base
class Launchable: ...

@disjoint_base
class Replayable:
    _runtime: Runtime

@disjoint_base
class Submitter:
    _runtime: Runtime | None
    def _attach(self, runtime: Runtime) -> None: ...
    def launch(
        self,
        kernel: Kernel | _TritonKernel,
        *args: Any,
        grid: _Extent | Callable[[dict[str, Any]], _Extent],
        block: _Shape | None = None,
        shared_memory: int = 0,
        cooperative: bool = False,
        cluster: _Shape | None = None,
        kwargs: Mapping[str, Any] | None = None,
        uses: Any = None,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Run a kernel on the device of its arrays. `grid` counts blocks, and `block` threads.

        A Triton kernel takes no `block`, and has its `constexpr`s and options in `kwargs`.
        """

    def copy(
        self,
        dst: _Memory | _Container,
        src: _Memory | _Container,
        *,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Copy between any two arrays of equal shape and dtype, or two containers of them."""

    def fill(
        self, dst: _Memory, value: Any, *, after: After = None, name: str | None = None
    ) -> Task[None]:
        """Set every element of an array."""

    @overload
    def to_host(
        self,
        array: Array | Placeholder,
        *,
        as_tensors: Literal[False] = False,
        after: After = None,
        name: str | None = None,
    ) -> Task[NDArray[Any]]:
        """Download an array, or each one in a container or in a task's result, in one task."""

    @overload
    def to_host(
        self,
        array: dict[_K, Array],
        *,
        as_tensors: Literal[False] = False,
        after: After = None,
        name: str | None = None,
    ) -> Task[dict[_K, NDArray[Any]]]: ...
    @overload
    def to_host(
        self,
        array: list[Array],
        *,
        as_tensors: Literal[False] = False,
        after: After = None,
        name: str | None = None,
    ) -> Task[list[NDArray[Any]]]: ...
    @overload
    def to_host(
        self,
        array: object,
        *,
        as_tensors: bool = False,
        after: After = None,
        name: str | None = None,
    ) -> Task[Any]: ...
    @overload
    def to_device(self, host: list[NDArray[Any]], *, borrow: bool = False) -> list[Array]: ...
    @overload
    def to_device(self, host: ArrayLike, *, borrow: bool = False) -> Array:
        """Return a new array, with the upload of a snapshot of `host` submitted.

        A container comes back with each of its arrays uploaded.
        """

    @overload
    def to_device(
        self, host: dict[_K, NDArray[Any]], *, borrow: bool = False
    ) -> dict[_K, Array]: ...
    @overload
    def to_device(self, host: Mapping[_K, object], *, borrow: bool = False) -> Mapping[_K, Any]: ...
    @overload
    def to_device(self, host: _Dataclass, *, borrow: bool = False) -> _Dataclass: ...
    @overload
    def to_device(self, host: object, *, borrow: bool = False) -> Any: ...
    def empty(self, shape: _Shape, dtype: DType) -> Array:
        """Return an uninitialised array on the current device."""

    def replay(
        self,
        graph: Replayable,
        values: Mapping[Parameter, Any] | None = None,
        *,
        after: After = None,
        name: str | None = None,
    ) -> Task[None]:
        """Run a captured graph as one task, with `values` for some of its parameters."""
