"""`cuda.core`, in which the hand-written contenders are written."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from .. import Device
from .measure import Skip


class Peer:
    """`cuda.core` on one device, with the benchmark's kernels. It belongs to the event loop."""

    def __init__(self, device: Device, source: str, names: Sequence[str]) -> None:
        if device.backend != "cuda":
            raise Skip(f"the peer, cuda.core, does not run on {device}")
        try:
            from cuda import core
            from cuda.bindings import driver
        except ImportError:
            raise Skip("the peer is not installed: pip install cuda-core") from None
        if not hasattr(core, "Device"):
            raise Skip("the peer is too old: pip install --upgrade cuda-core")
        self.core: Any = core
        self.device = core.Device(device.index)
        self.bindings: Any = driver
        with self.bound():
            options = core.ProgramOptions(arch=device.arch)
            module = core.Program(source, "c++", options).compile("cubin")
            self.kernels = {name: module.get_kernel(name) for name in names}

    @contextmanager
    def bound(self) -> Iterator[None]:
        """Make the device current, for the peer alone."""
        previous = self.bindings.cuCtxGetCurrent()[1]
        self.device.set_current()
        try:
            yield
        finally:
            self.bindings.cuCtxSetCurrent(previous)

    def buffer(self, pinned: NDArray[Any]) -> Any:
        return self.core.Buffer.from_handle(pinned.ctypes.data, pinned.nbytes)


async def poll(event: Any) -> None:
    """Wait for an event as one does for short work: ask at every turn of the loop.

    The first turn is taken unasked. Only an instant stand-in has ended work that was just queued,
    and a client that never yields would keep the others out.
    """
    await asyncio.sleep(0)
    while not event.is_done:
        await asyncio.sleep(0)
