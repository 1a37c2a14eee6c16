"""What goes into a compiler, and what it tells of a kernel's parameters."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple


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
