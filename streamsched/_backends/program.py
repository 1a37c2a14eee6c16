"""Modules and their kernels, as a driver has loaded them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._compile import Parameter

if TYPE_CHECKING:
    from .commands import Launch

CacheConfig = Literal["none", "shared", "l1", "equal"]
Dim3 = tuple[int, int, int]


class Global(NamedTuple):
    """A variable that a module's kernels share."""

    symbol: str
    #: Its address and size, unless the driver keeps them to itself.
    place: tuple[int, int] | None
    constant: bool


class Span(NamedTuple):
    """Memory that a launch may touch."""

    start: int
    stop: int
    label: str
    writable: bool


class Inspection(ABC):
    """Watches what one launch does, on a device that can."""

    #: Of what the native driver is given.
    address: int

    @abstractmethod
    def judge(self, name: str) -> None:
        """Once the launch has ended, raise `HazardError` for what it did wrong."""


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
    #: For inspections: the memory of its module's own.
    statics: Sequence[Span] = ()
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
    #: Why each further kernel of an image cannot run here.
    refusals: Mapping[str, str] = {}
    globals: Sequence[Global] = ()
    #: Whether it may have others, which only `symbol` can find.
    hides_globals: bool = False

    @abstractmethod
    def symbol(self, name: str) -> tuple[int, int]:
        """Return a global's address and size, without waiting for the device.

        An unknown name raises `ValueError`, which lists the globals that exist.
        """

    @abstractmethod
    def unload(self) -> None:
        """May wait for the device. No launch of its functions is unfinished."""
