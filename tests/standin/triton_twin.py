"""Runs a Triton image's source as the CPU device would, on the bytes that the driver was given.

It goes by what Triton's compiler and the image say, not by what the scheduler believes, and faults
on a launch that the machine code could not survive.
"""

from __future__ import annotations

import ctypes
import math
import traceback
from collections.abc import Iterator
from ctypes import POINTER, c_int, c_uint, c_void_p
from typing import Any

import triton

from streamsched._triton.compiler import HOST_OPTIONS, HOST_TARGET, host_image
from streamsched._triton.signature import Path, Slot

from .images import Kernel
from .twins import Twins

_ENTRY = ctypes.CFUNCTYPE(c_int, POINTER(c_uint), POINTER(c_uint), c_uint, c_void_p, c_void_p)
_TRAP = 1


class TritonTwin(Twins):
    def __init__(self, src: Any, metadata: dict[str, Any]) -> None:
        self._metadata, self._attributes = metadata, src.attrs
        self._slots = list(_slots((), tuple(src.signature.values())))
        options = {key: metadata[key] for key in ("num_warps", "debug", "enable_fp_fusion")}
        kernel = triton.compile(src, HOST_TARGET, options | HOST_OPTIONS)
        self._facts = kernel.metadata
        self._entry = _ENTRY(self._launch)
        super().__init__(host_image(kernel))

    def entry(self, kernel: Kernel) -> tuple[int | None, str]:
        self._layout = kernel.parameters
        address, why_not = super().entry(kernel)
        self._twin = address and _ENTRY(address)
        return address and ctypes.cast(self._entry, c_void_p).value, why_not

    def _launch(self, grid: Any, block: Any, shared: int, parameters: int, control: int) -> int:
        try:
            arguments = [ctypes.string_at(parameters + at, size) for at, size in self._layout]
            programs = self._check(grid[:3], block[:3], shared, arguments)
        except BaseException:
            traceback.print_exc()
            return _TRAP
        extent, facts = c_uint * 3, self._facts
        shape = extent(programs, *grid[1:3]), extent(32 * facts.num_warps, 1, 1), facts.shared
        return self._twin(*shape, parameters, control)

    def _check(self, grid: list[int], block: list[int], shared: int, arguments: list[bytes]) -> int:
        facts = self._metadata
        assert block == [facts["num_warps"] * facts["warp_size"], 1, 1]
        assert shared >= facts["shared"]
        *numbers, scratch, profile = [int.from_bytes(data, "little") for data in arguments]
        for slot, number in zip(self._slots, numbers, strict=True):
            divisor = dict(self._attributes.get(slot.path, ())).get("tt.divisibility", 1)
            assert number % divisor == 0, f"argument {slot.path} is no multiple of {divisor}"
        assert profile == 0
        if nbytes := math.prod(grid) * (facts.get("global_scratch_size") or 0):
            assert scratch
            assert scratch % facts["global_scratch_align"] == 0
            ctypes.memset(scratch, 0xA5, nbytes)
        programs, rest = divmod(grid[0], facts["num_ctas"])
        assert not rest
        return programs


def _slots(path: Path, kind: Any) -> Iterator[Slot]:
    if isinstance(kind, tuple):
        for at, one in enumerate(kind):
            yield from _slots((*path, at), one)
    elif kind != "constexpr":
        yield Slot(path, "", kind, "")
