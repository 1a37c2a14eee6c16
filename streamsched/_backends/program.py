"""Kernels as the back ends see them: source in, loaded functions out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from .commands import Launch

CacheConfig = Literal["none", "shared", "l1", "equal"]
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Program:
    """What to compile. A `str` is source text, a `Path` a file and `bytes` a compiled image."""

    source: str | Path
    names: tuple[str, ...]
    options: tuple[str, ...] = ()
    link: tuple[str | Path | bytes, ...] = ()


class Member(NamedTuple):
    """`length` adjacent values of one type, at an offset in their struct."""

    offset: int
    size: int
    length: int = 1
    #: NumPy's name for a number; a pointer is `uint64`. With no `members` either, it is unknown.
    dtype: str | None = None
    members: tuple[Member, ...] = ()


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter, as the compiler sees it."""

    #: `scalar` covers enums, `struct` vector types, and `untyped` the kernels of a loaded image.
    kind: Literal["pointer", "scalar", "struct", "untyped"]
    #: The type for error messages, such as `const float*`.
    spelling: str
    #: Where the value lies in `Launch.parameters`.
    offset: int
    size: int
    #: NumPy's name for the scalar, the pointee, or one lane of a vector type (`float32` for
    #: `float4*`), including `float16` and `bfloat16`. `None` for `void*` and other structs.
    dtype: str | None = None
    #: For a pointer: whether the pointee is const, and its size and alignment (1 for `void*`).
    const: bool = False
    pointee_size: int = 1
    pointee_alignment: int = 1
    #: What the compiler tells of the struct that it is or points to.
    members: tuple[Member, ...] = field(default=(), compare=False)
    #: For a pointer to pointers: one of those.
    entry: Parameter | None = field(default=None, compare=False)
    #: What errors call it, if not by its place and its spelling.
    label: str | None = None


class Global(NamedTuple):
    """A variable that a module's kernels share."""

    symbol: str
    #: Its address and size, unless the driver keeps them to itself.
    place: tuple[int, int] | None
    constant: bool


class Function(ABC):
    """A kernel that is fully loaded on one device, so that launching it never waits."""

    name: str
    parameters: tuple[Parameter, ...]
    #: Per thread; 0 where there is no such thing.
    registers: int
    static_shared_memory: int
    max_threads_per_block: int
    #: For a back end with a native driver: the `native.Kernel`.
    native: Any = None
    #: The symbols of the globals that its code names, where the compiler tells.
    reach: frozenset[str] | None = None
    #: Whether its device takes `Launch.cooperative`, on a stream and in a graph of the driver's.
    cooperative: bool = False
    cooperative_in_graphs: bool = False
    #: The most blocks in a cluster; 0 where the device has no clusters.
    max_cluster: int = 0
    #: What its source has fixed, with `__cluster_dims__`.
    cluster: Dim3 | None = None

    def resident_blocks(self, block: Dim3, shared_memory: int, cluster: Dim3 | None) -> int:
        """Return how many such blocks the device can run at once. Never waits for the device.

        Asked only for a cooperative launch or one in clusters, where the device takes that.
        """
        raise NotImplementedError

    def check(self, launch: Launch) -> None:
        """Raise `ValueError` for a launch that breaks a rule of this back end's own.

        A native driver's usual launches do not come this way.
        """
        return

    @abstractmethod
    def set_cache_config(self, config: CacheConfig) -> None: ...


class Library(ABC):
    """A module loaded on one device. Each load has its own copy of the globals."""

    #: By the names that the user asked for; for an image, by every kernel in it.
    functions: Mapping[str, Function]
    globals: Sequence[Global] = ()

    @abstractmethod
    def symbol(self, name: str) -> tuple[int, int]:
        """Return a global's address and size, without waiting for the device.

        An unknown name raises `ValueError`, which lists the globals that exist.
        """

    @abstractmethod
    def unload(self) -> None:
        """May wait for the device. No launch of its functions is unfinished."""
