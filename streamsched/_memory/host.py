"""Views of host memory as NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .native import View, ndarray_at


def raw(view: View) -> NDArray[Any]:
    """Return host memory as opaque elements. It does not keep the memory alive."""
    size = view.dtype.itemsize
    typestr = f"=u{size}" if size in (1, 2, 4, 8) else f"|V{size}"
    return ndarray_at(view.address, view.shape, view.strides, typestr, None)


def copy_on_host(dst: View, src: View) -> None:
    # NumPy gets some overlapping copies wrong: those in one dimension, with unequal steps.
    np.copyto(raw(dst), raw(src).copy() if dst.overlaps(src) else raw(src))


def fill_on_host(parts: Iterable[tuple[View, bytes]]) -> None:
    for view, element in parts:
        elements = raw(view)
        elements[...] = np.frombuffer(element, elements.dtype)[0]
