"""The libraries whose arrays, streams and modes we know."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import NDArray

from .._backends import Device
from .._memory import Shape
from .._torch import library as torch
from . import cupy


class Library(Protocol):
    """A module. Only `stream_at` and `run` import the library itself."""

    def owns(self, value: Any) -> bool:
        """Whether it is one of its arrays, on a GPU."""

    def locate(
        self, array: Any, raw: bool
    ) -> tuple[int, int, Shape, Shape | None, np.dtype[Any], object]:
        """Return a device's index, an address, a layout and the owner. `raw` allows any dtype."""

    def current_handle(self, index: int) -> int | None:
        """That of this thread's stream, unless the library has not used a GPU yet."""

    def current_stream(self, index: int) -> Any: ...

    def stream_at(self, device: Device, handle: int | None) -> Any:
        """Return its object for one of our streams, or with no handle for the default stream."""

    def modes(self) -> Any:
        """Return what this thread has set that a function should see."""

    def run(self, stream: Any, wanted: Any, body: Callable[[], Any]) -> Any:
        """Call with one of its streams current and some modes set, unless those are `None`."""

    def adopt(
        self, array: Any, lend: Callable[[Any], Any], endings: list[Callable[[], None]] | None
    ) -> Any:
        """Return its array over one of ours. `lend` makes a capsule at little cost, if it can."""

    def snapshot(self, array: Any, stream: Any, host: NDArray[Any]) -> Any:
        """Return a packed copy, made on a stream or the current one. With no room, fill `host`."""

    def share(self, array: Any, stream: Any) -> None:
        """Once the array is dropped, reuse its memory only after the work then on this stream."""


TORCH: Final[Library] = torch
CUPY: Final[Library] = cupy


def library_of(value: object) -> Library | None:
    return TORCH if torch.owns(value) else CUPY if cupy.owns(value) else None
