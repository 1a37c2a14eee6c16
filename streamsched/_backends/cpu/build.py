"""Builds PTX into a shared library for the host, through the disk cache."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Final, NamedTuple

from ..._compile import cached
from ..._ptx import BLOCKWISE, Module
from .loader import RUNTIME, digest_of
from .toolchain import find_compiler
from .translate import Description, translate

_FLAGS: Final = (
    "-x", "c", "-std=gnu11", "-w", "-fno-trapping-math", "-fno-delete-null-pointer-checks",
    "-fno-plt",
    # Or loops that copy would become narrower moves, which stall the loads after them.
    "-fno-builtin",
)  # fmt: skip
_OWN_FILES: Final = "*.py", "*.h", "translate/*.py", "runtime/*.h", "../../_ptx/*.py"


class Built(NamedTuple):
    library: bytes
    kernels: dict[str, Description]
    #: Why each of the others cannot run.
    refusals: dict[str, str]


def build(text: str, module: Module, kernels: Sequence[str], checked: bool) -> Built:
    """`module` is what has been read from `text`."""
    compiler = find_compiler()

    def compile_now() -> bytes:
        found = translate(module, kernels, checked=checked, blockwise=BLOCKWISE in text)
        level = "-O1" if checked or found.is_large else "-O3"
        library = compiler.build(found.text, [*_FLAGS, level, "-iquote", str(RUNTIME)])
        return json.dumps([found.kernels, found.refusals]).encode() + b"\n" + library

    identity = [*compiler.identity(), digest_of(*_OWN_FILES), str(checked), text, *kernels]
    header, _, library = cached(compile_now, (), (), identity).partition(b"\n")
    described, refusals = json.loads(header)
    return Built(library, {name: Description(*one) for name, one in described.items()}, refusals)
