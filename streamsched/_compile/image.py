"""Compiled images. A driver is given an image's address and no length, so it is checked first."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._errors import CompileError
from .mangling import demangle
from .program import Parameter

# Variables that the compilers make, and the constants in the toolkit's own namespaces.
_FOREIGN_VARIABLE = re.compile(
    r"__(?!nv_static_)|[$.]|_Z[LN]\d+__|_ZN18streamsched_traits"
    r"|_ZN(\d+_INTERNAL_\w+?)?(St|3std|4cuda|3cub|6thrust|18cooperative_groups)"
)


class Entry(NamedTuple):
    """A kernel in an image."""

    symbol: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Image:
    """An image whose every offset and size lies inside it."""

    data: bytes
    #: Symbols, less those that the compilers and the signature probe add.
    kernels: tuple[str, ...]
    globals: tuple[str, ...]
    #: Whether some of it is compressed, so that it may have further globals.
    opaque: bool = False
    #: The globals that are known to be constant.
    constants: frozenset[str] = frozenset()
    #: The globals that a kernel's code names, for the kernels of which that is known.
    reach: Mapping[str, frozenset[str]] = field(default_factory=dict)


def is_users_kernel(symbol: str) -> bool:
    return "streamsched_probe" not in symbol


def is_users_variable(symbol: str) -> bool:
    return not _FOREIGN_VARIABLE.match(symbol)


def untyped(symbol: str, layout: Iterable[tuple[int, int]]) -> Entry:
    """Describe a kernel of which only each parameter's offset and size is known."""
    parameters = (Parameter("untyped", f"{size} bytes", offset, size) for offset, size in layout)
    return Entry(symbol, tuple(parameters))


def by_name(symbols: Iterable[str]) -> dict[str, str]:
    """Map C++ names, where overloads do not share them, and the symbols themselves, to symbols."""
    readable = {symbol: demangle(symbol) for symbol in symbols}
    uses = Counter(readable.values())
    names = {name: symbol for symbol, name in readable.items() if uses[name] == 1}
    return names | {symbol: symbol for symbol in readable}


def damaged(cause: str) -> CompileError:
    return CompileError(f"the image is damaged or cut short: {cause}; rebuild it or copy it again")


def part(data: bytes, offset: int, size: int, what: str) -> bytes:
    """Return a slice that must lie wholly inside `data`."""
    if offset + size > len(data):
        raise damaged(f"{what} ends at byte {offset + size:,} of {len(data):,}")
    return data[offset : offset + size]


def unpack(layout: str, data: bytes, offset: int, what: str) -> tuple[Any, ...]:
    return struct.unpack(layout, part(data, offset, struct.calcsize(layout), what))
