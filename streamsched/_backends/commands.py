"""The things that a stream can be asked to do, as plain data that nobody mutates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from .program import Function

#: In place of a device number: host memory.
HOST: Final = -1


class Launch:
    __slots__ = ("block", "function", "grid", "parameters", "shared_memory", "touches")

    def __init__(
        self,
        function: Function,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        shared_memory: int,
        parameters: bytes,
        touches: tuple[tuple[int, int, bool], ...] = (),
    ) -> None:
        self.function = function
        self.grid = grid
        self.block = block
        self.shared_memory = shared_memory
        #: The arguments, each at its `Parameter.offset`, with no padding after the last.
        self.parameters = parameters
        #: Address, size and whether it is written, per array. Filled in if `Backend.audits`.
        self.touches = touches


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
