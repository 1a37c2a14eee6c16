"""Shows a test each launch that a stand-in runs, as the driver got it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_uint, c_uint64, c_void_p
from typing import NamedTuple

from .control import Control


class _Launch(ctypes.Structure):
    """`Launch` in work.h."""

    _fields_ = (
        ("function", c_void_p),
        ("serial", c_uint64),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("parameters", c_void_p),
        ("cluster", c_uint * 3),
        ("cooperative", c_bool),
    )


_WITNESS = ctypes.CFUNCTYPE(
    None, POINTER(_Launch), c_char_p, c_uint, POINTER(c_uint), POINTER(c_uint)
)


class Seen(NamedTuple):
    name: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_memory: int
    cluster: tuple[int, ...] | None
    cooperative: bool
    #: One for each parameter that the image lists, of the size that it gives.
    arguments: list[bytes]


@contextmanager
def witness(control: Control, act: Callable[[Seen], None] | None = None) -> Iterator[list[Seen]]:
    """Collect the launches that run meanwhile. A kernel with no twin may run too, as `act` does."""
    seen: list[Seen] = []

    @_WITNESS
    def note(pointer, name, count, offsets, sizes):
        one = pointer.contents
        arguments = [ctypes.string_at(one.parameters + offsets[n], sizes[n]) for n in range(count)]
        shape = tuple(one.grid), tuple(one.block), one.shared
        cluster = tuple(one.cluster) if one.cluster[0] else None
        seen.append(launch := Seen(name.decode(), *shape, cluster, one.cooperative, arguments))
        if act is not None:
            act(launch)

    control._c.standin_set_witness(note)
    try:
        yield seen
    finally:
        control._c.standin_set_witness(None)
        _retired.append(note)


#: After a failed test, a stream may still be about to call one.
_retired: list[object] = []
