"""Finds out whether a pipeline can run at all.

Metal has a limit on threads for each pipeline, which falls as its registers rise, and skips a
launch that is past it. wgpu does not tell the limit. So each pipeline is launched once, with a
flag that makes its kernel answer and return.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .arguments import Argument
from .memory import aligned

if TYPE_CHECKING:
    from .driver import Gpu, Pipeline


def answers(
    gpu: Gpu, pipeline: Pipeline, arrays: Sequence[Argument], uniforms: Sequence[Argument]
) -> bool:
    """The flag's binding follows the arrays'. This waits for the device."""

    def blanks(arguments: Sequence[Argument], usage: str) -> list[tuple[object, int, int]]:
        sizes = [aligned(one.layout.size, 16) for one in arguments]
        return [(gpu.buffer(size, usage), 0, size) for size in sizes]

    flag = gpu.buffer(4)
    gpu.write(flag, 0, bytearray([1, 0, 0, 0]))
    gpu.run(pipeline, [*blanks(arrays, "storage"), (flag, 0, 4), *blanks(uniforms, "uniform")])
    return gpu.read(flag, 4)[0] == 2
