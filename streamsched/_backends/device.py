"""What a device is and what it allows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Platform


@dataclass(frozen=True)
class Limits:
    """Launch and copy limits. The defaults are those of a current NVIDIA GPU."""

    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    max_block: tuple[int, int, int] = (1024, 1024, 64)
    max_threads_per_block: int = 1024
    #: Bound on grid times block in each dimension, where the device has one.
    max_threads_per_dimension: int | None = None
    #: Static plus dynamic bytes in one block, after opting in.
    max_shared_memory: int = 99 * 1024
    max_pitch: int = 2**31 - 1
    warp_size: int = 32
    multiprocessors: int = 1
    #: Bounds on one array, and on one that a kernel takes, where memory is not the only one.
    max_array_bytes: int | None = None
    max_argument_bytes: int | None = None
    #: If not, all streams share one queue, and a long task delays whatever is issued after it.
    independent_streams: bool = True


@dataclass(frozen=True)
class Clocks:
    """Current and highest clocks, in MHz."""

    sm: int
    max_sm: int
    memory: int
    max_memory: int


@dataclass(frozen=True)
class Device:
    """One GPU, or one virtual CPU device. `str(device)` is its name, such as `"cuda:0"`."""

    backend: str
    index: int
    name: str
    arch: str
    total_memory: int
    pci_bus_id: str | None
    driver_version: str | None
    limits: Limits = field(repr=False)
    _platform: Platform = field(repr=False, compare=False)
    #: Tells apart the MIG instances of one GPU, which share a PCI address.
    _uuid: str | None = field(default=None, repr=False, compare=False)

    def clocks(self) -> Clocks | None:
        """Read the clocks, or return `None` where they cannot be read."""
        return self._platform.clocks(self)

    def __str__(self) -> str:
        return f"{self.backend}:{self.index}"
