"""What the driver can copy by itself, and the host job that does any other copy."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Final

import numpy as np

from .._backends import HOST
from .._engine import MAX_WEIGHT, Future, Route, Tracker
from .allocator import CachingAllocator
from .errand import Errand
from .host import copy_on_host
from .layout import Layout, chunks, in_memory_order
from .native import View, host_view
from .staging import Staging

#: Copy engines move shorter rows so slowly that the host had better gather them.
_NARROW: Final = 64
#: A command that moves less costs more to issue than to run.
_TINY: Final = 4096


class Mover:
    """Immutable once built, so any thread may use it."""

    def __init__(self, pinned: CachingAllocator) -> None:
        self._engine = engine = pinned.engine
        self._backend = backend = engine.backend
        self._pinned = pinned
        self.max_pitch = min(device.limits.max_pitch for device in backend.devices)
        self._peers: set[tuple[int, int]] = set()
        for device, peer in itertools.permutations(range(len(backend.devices)), 2):
            with engine.bound(device):
                if backend.connect(device, peer):
                    self._peers.add((device, peer))
        self.staging = Staging(pinned)

    def is_pinned(self, view: View) -> bool:
        return bool(view.nbytes) and self._pinned.holds(*view.bounds)

    def is_direct(self, view: View) -> bool:
        """Whether the driver can copy a host view as it is, whoever has pinned it."""
        if self._backend.copies_pageable or self.is_pinned(view):
            return True
        start, stop = view.bounds
        return start < stop and all(map(self._backend.is_page_locked, (start, stop - 1)))

    def layout(self, dst: View, src: View) -> Layout:
        return Layout(dst, src, self.max_pitch)

    def issuers(self, dst: View, src: View) -> set[int]:
        """Return the devices whose streams can reach both sides."""
        if dst.device != HOST and src.device != HOST:
            pairs = (dst.device, src.device), (src.device, dst.device)
            return {one for one, other in pairs if one == other or (one, other) in self._peers}
        host, other = (dst, src) if dst.device == HOST else (src, dst)
        if other.device != HOST and self.is_direct(host):
            return {other.device}
        return set()

    # The job, on a worker

    def move_all(self, pairs: Sequence[tuple[View, View]], name: str) -> None:
        for dst, src in pairs:
            if dst.nbytes:
                self._move(dst, src, name)

    def _move(self, dst: View, src: View, name: str) -> None:
        if dst.device == src.device == HOST:
            copy_on_host(dst, src)
            return
        layout = self.layout(dst, src)
        scattered = layout.count > MAX_WEIGHT and layout.width * layout.height < _TINY
        issuers = self.issuers(dst, src)
        if dst.overlaps(src) or (scattered and HOST not in (dst.device, src.device)):
            spare = host_view(np.empty(dst.shape, dst.dtype), Tracker())
            self._move(spare, src, name)
            self._move(dst, spare, name)
        elif issuers and not scattered and not is_gather(layout, dst, src):
            with Errand(self._engine, name, (dst, src)) as errand:
                errand.start(layout.commands(), min(issuers), route_of(dst, src))
        else:
            with self.staging.chunks() as buffers, Errand(self._engine, name) as errand:
                self._copy_in_chunks(dst, src, buffers, errand)

    def _copy_in_chunks(self, dst: View, src: View, buffers: list[View], errand: Errand) -> None:
        """Pass a copy through the buffers in turn, so that one fills while others empty."""
        dst, src = in_device_order(dst, src)
        size = buffers[0].nbytes
        if dst.dtype.itemsize > size:
            dst, src = _as_bytes(dst), _as_bytes(src)

        def start(dst: View, src: View) -> Future | None:
            if dst.device == src.device:
                copy_on_host(dst, src)
                return None
            commands = self.layout(dst, src).commands()
            return errand.start(commands, max(dst.device, src.device), route_of(dst, src))

        filling: deque[tuple[Future | None, View, View]] = deque()
        emptying: deque[Future | None] = deque()

        def empty_oldest() -> None:
            arrival, part, buffer = filling.popleft()
            errand.wait(arrival)
            emptying.append(start(part, buffer))

        for turn, key in enumerate(chunks(dst.shape, size // dst.dtype.itemsize)):
            if turn >= len(buffers):
                errand.wait(emptying.popleft())
            part = dst.index(key)
            buffer = buffers[turn % len(buffers)]
            buffer = buffer.at(buffer.address, part.shape, None, part.dtype)
            filling.append((start(buffer, src.index(key)), part, buffer))
            if src.device == HOST or len(filling) == len(buffers):
                empty_oldest()
        while filling:
            empty_oldest()


def route_of(dst: View, src: View) -> Route:
    if src.device == HOST:
        return Route.UPLOAD
    return Route.DOWNLOAD if dst.device == HOST else Route.TRANSFER


def in_device_order(dst: View, src: View) -> tuple[View, View]:
    """Leave all reversing and transposing to the host side, where NumPy does it."""
    if dst.device == HOST:
        src, dst = in_memory_order(src, dst)
        return dst, src
    return in_memory_order(dst, src)


def is_gather(layout: Layout, dst: View, src: View) -> bool:
    """Whether a host side's strides cut a sizeable copy into narrow rows."""
    strided = any(view.device == HOST and not view.contiguous for view in (dst, src))
    return strided and layout.width < _NARROW and dst.nbytes > _TINY


def _as_bytes(view: View) -> View:
    shape = (*view.shape, view.dtype.itemsize)
    return view.at(view.address, shape, (*view.strides, 1), np.dtype(np.uint8))
