"""Makes what a function has returned safe to hand out."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import Array, Library
from .._containers import Spot, leaves, transform
from .._runtime import Stream
from .._torch import tensors


class _Expired:
    def __repr__(self) -> str:
        return "<a view of a mirror's device memory, which was only lent to the task>"


def without_views(value: Any, lent: list[tuple[int, int]]) -> Any:
    """Once the function has ended, a mirror's memory may hold anything."""

    def unless_lent(leaf: Any, _: Spot) -> Any:
        address = _address_of(leaf)
        return _Expired() if any(start <= address < stop for start, stop in lent) else leaf

    return transform(value, unless_lent)


def share(value: Any, library: Library, caller: Stream) -> None:
    """Tell the library's allocator that the caller's stream will use what ours has made."""
    for leaf in leaves([value]):
        if library.owns(leaf) and library.locate(leaf, True)[0] == caller.device.index:
            library.share(leaf, caller._for(library))


def _address_of(leaf: Any) -> int:
    if isinstance(leaf, Array):
        return leaf._view.address
    if isinstance(leaf, np.ndarray):
        return int(leaf.ctypes.data)
    if tensors.is_tensor(leaf):
        return int(leaf.data_ptr()) if tensors.is_dense(leaf) else 0
    return int(getattr(leaf, "__cuda_array_interface__", {"data": (0,)})["data"][0])
