"""The things that a stream can be asked to do, as plain data that nobody mutates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from .program import Dim3, Function, Inspection

#: In place of a device number: host memory.
HOST: Final = -1


@dataclass(slots=True, eq=False)
class Launch:
    function: Function
    grid: Dim3
    block: Dim3
    shared_memory: int
    #: The arguments, each at its `Parameter.offset`, with no padding after the last.
    parameters: bytes
    #: Address, size and whether it is written, per array. Filled in if `Backend.audits`.
    touches: tuple[tuple[int, int, bool], ...] = ()
    #: All blocks must run at once, so that they can meet at a barrier.
    cooperative: bool = False
    #: The blocks in a cluster. Each size divides the grid's.
    cluster: Dim3 | None = None
    #: For each argument, its bytes if it is an `Array` in device memory, or 0.
    lengths: tuple[int, ...] = ()
    #: From `Backend.inspect`. Whoever submits the launch keeps it alive.
    inspection: Inspection | None = None

    @property
    def fits_graph(self) -> bool:
        """Whether `Backend.create_graph` takes it."""
        return not self.cooperative or self.function.cooperative_in_graphs


class Copy:
    """`height` rows of `width` bytes. The sides share no byte, and at most one is `HOST`.

    Pitches matter only when `height > 1`; then `width <= pitch <= Limits.max_pitch`.
    """

    __slots__ = (
        "dst", "dst_device", "dst_pitch", "height", "src", "src_device", "src_pitch", "width",
    )  # fmt: skip

    def __init__(
        self,
        dst: int,
        dst_device: int,
        src: int,
        src_device: int,
        width: int,
        height: int = 1,
        dst_pitch: int = 0,
        src_pitch: int = 0,
    ) -> None:
        self.dst = dst
        self.dst_device = dst_device
        self.src = src
        self.src_device = src_device
        self.width = width
        self.height = height
        self.dst_pitch = dst_pitch
        self.src_pitch = src_pitch


class Fill:
    """`count` adjacent device elements of 1, 2 or 4 bytes, aligned, set to an unsigned value."""

    __slots__ = ("address", "count", "element_size", "value")

    def __init__(self, address: int, value: int, element_size: int, count: int) -> None:
        self.address = address
        self.value = value
        self.element_size = element_size
        self.count = count


class Replay:
    """A launch of a graph from `Backend.create_graph`."""

    __slots__ = ("graph",)

    def __init__(self, graph: Any) -> None:
        self.graph = graph


Command = Launch | Copy | Fill | Replay

#: A command, or `None` for a mere meeting point, with the earlier nodes that it follows.
GraphNode = tuple[Command | None, Sequence[int]]
