"""Runs a Triton image's source in the interpreter, on the bytes that the driver was given.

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

from streamsched._triton.interpreter import Interpreted
from streamsched._triton.operations import Reach
from streamsched._triton.signature import Path, Signature, Slot
from streamsched._triton.source import Source

from .images import Kernel

_ENTRY = ctypes.CFUNCTYPE(c_int, POINTER(c_uint), POINTER(c_uint), c_uint, c_void_p)
_TRAP = 1
_ALL_MEMORY = [(4096, 1 << 63)]


class TritonTwin:
    """In place of `Twins`."""

    def __init__(self, src: Any, metadata: dict[str, Any]) -> None:
        self._metadata, self._attributes = metadata, src.attrs
        self._slots = list(_slots((), tuple(src.signature.values())))
        signature = Signature(src.signature, src.constants, self._slots)
        self._interpreted = Interpreted(Source(src.fn), signature)
        self._entry = _ENTRY(self._launch)
        self._spare: list[Any] = []

    def entry(self, kernel: Kernel) -> tuple[int | None, str]:
        self._layout = kernel.parameters
        return ctypes.cast(self._entry, c_void_p).value, ""

    def variable(self, symbol: str, size: int) -> int:
        self._spare.append(ctypes.create_string_buffer(size))
        return ctypes.addressof(self._spare[-1])

    def close(self) -> None:
        pass

    def _launch(self, grid: Any, block: Any, shared: int, parameters: int) -> int:
        try:
            arguments = [ctypes.string_at(parameters + at, size) for at, size in self._layout]
            self._run(grid[:3], block[:3], shared, arguments)
        except BaseException:
            traceback.print_exc()
            return _TRAP
        return 0

    def _run(self, grid: list[int], block: list[int], shared: int, arguments: list[bytes]) -> None:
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
        reach = Reach(_ALL_MEMORY, _ALL_MEMORY, lambda: False)
        self._interpreted.run([programs, *grid[1:]], arguments, reach)


def _slots(path: Path, kind: Any) -> Iterator[Slot]:
    if isinstance(kind, tuple):
        for at, one in enumerate(kind):
            yield from _slots((*path, at), one)
    elif kind != "constexpr":
        yield Slot(path, "", kind, "")
