"""Turns copies and fills into nodes."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final

import numpy as np

from .._backends.commands import HOST, Command
from .._errors import OutOfMemoryError
from .._plan.dag import COMPUTE, DOWNLOAD, TRANSFER, UPLOAD
from .._plan.tracker import OVERWRITE, READ, Access, Tracker
from .batch import Errand, batch_node
from .engine import Engine
from .heap import Heap
from .issuer import MAX_WEIGHT
from .layout import Layout, fill_commands
from .node import Node, Quota, host_node
from .staging import CHUNK, Staging
from .views import View, chunks, host_view, in_memory_order

#: Copy engines move shorter rows so slowly that the host had better gather them.
_NARROW: Final = 64
#: A command that moves less costs more to issue than to run.
_TINY: Final = 4096
#: Moving this much takes less time than waking a worker.
_INLINE: Final = 32 << 10


class Copier:
    """Chooses for each copy the first of three ways that can do it.

    1. One device node, if the driver can reach both sides in a few commands.
    2. Two nodes with a staging slot between them, so that the device half is still issued ahead.
    3. A host job, which starts once its dependencies are complete and can do anything.
    """

    def __init__(self, engine: Engine, pinned: Heap, heaps: Sequence[Heap]) -> None:
        self._engine = engine
        self._backend = backend = engine.backend
        self._pinned = pinned
        self._heaps = heaps
        self._max_pitch = min(device.limits.max_pitch for device in backend.devices)
        self._peers = set()
        for device, peer in itertools.permutations(range(len(heaps)), 2):
            with backend.bound(device):
                if backend.connect(device, peer):
                    self._peers.add((device, peer))
        self._staging = Staging(engine, pinned)
        # On a stepped device a worker's timing would change the order, which its seed must fix.
        self._host_copies = None if backend.stepped else Quota(4)

    def is_pinned(self, view: View) -> bool:
        region = view.region
        with self._engine.lock:
            return region is not None and self._pinned.pool.holds(region.start, region.stop)

    def copy(
        self, pairs: Sequence[tuple[View, View]], name: str, device: int, reusable: bool = False
    ) -> Node:
        """Return a node that copies each source to its destination, in order.

        It goes on `device` if there is a choice. A `reusable` one holds no staging slot.
        """
        pairs = [(dst, src) for dst, src in pairs if dst.nbytes]
        accesses: list[Access] = []
        for dst, src in pairs:
            accesses += src.accesses(READ) + dst.accesses(OVERWRITE)
        node = self._direct(pairs, name, device)
        if node is None and len(pairs) == 1:
            dst, src = pairs[0]
            if dst.overlaps(src):
                node = self._through_scratch(dst, src, name)
            elif not reusable and (node := self.through_slot(dst, src, name)) is not None:
                return node
        node = node or self.job(pairs, name)
        node.accesses += tuple(accesses)
        node.nbytes = sum(view.nbytes for pair in pairs for view in pair if view.device == HOST)
        return node

    def download(self, dst: View, src: View, name: str) -> Node:
        """Like `copy`, into a new host array that no other task knows."""
        pairs = [(dst, src)] if dst.nbytes else []
        node = self._direct(pairs, name, max(src.device, 0))
        if node is None and (node := self.through_slot(dst, src, name, fresh=True)) is not None:
            return node
        node = node or self.job(pairs, name)
        node.accesses, node.nbytes, node.keep = src.accesses(READ), dst.nbytes, dst
        return node

    def job(self, pairs: Sequence[tuple[View, View]], name: str) -> Node:
        """Return a host job, with no accesses, that does any copies."""
        return host_node(name, partial(self._move_all, pairs, name), self._staging.movers)

    def through_slot(self, dst: View, src: View, name: str, fresh: bool = False) -> Node | None:
        """Return the second of two halves. A `fresh` destination is known to no other task."""
        if dst.device == src.device or not dst.nbytes:
            return None
        dst, src = _in_device_order(dst, src)
        slot = self._staging.slot(dst)
        if slot is None:
            return None
        middle, free = slot
        opener, node = self._half(middle, src, name), self._half(dst, middle, name)
        if opener is None or node is None:
            with self._engine.lock:
                free()
            return None
        opener.accesses = src.accesses(READ)
        if not fresh:
            node.accesses = dst.accesses(OVERWRITE)
        elif dst.nbytes <= _INLINE:
            node.quota = None
        node.opener, node.needs, node.cleanup, node.nbytes = opener, (opener,), free, dst.nbytes
        return node

    def snapshot(self, dst: View, src: View, name: str) -> Node:
        """Copy a host view now, and return a node that uploads the copy to a packed array."""
        slot = self._staging.slot(src) if dst.nbytes and dst.device != HOST else None
        if slot is not None:
            _copy_on_host(slot[0], src)
            node = self._commands(dst, slot[0], name, self._layout(dst, slot[0]).commands())
            node.cleanup = slot[1]
        else:
            own = host_view(np.empty(src.shape, src.dtype), Tracker())
            if own.nbytes:
                _copy_on_host(own, src)
            node = self._direct([(dst, own)], name, 0) or self.job([(dst, own)], name)
            node.keep = own
        node.accesses = dst.accesses(OVERWRITE)
        node.nbytes = dst.nbytes
        return node

    def fill(self, view: View, element: bytes, name: str, device: int) -> Node:
        accesses = view.accesses(OVERWRITE)
        if view.device == HOST and view.nbytes:
            return host_node(
                name, partial(_fill_on_host, view, element), self._host_copies, accesses
            )
        commands = partial(fill_commands, view, element, self._max_pitch)
        first = list(itertools.islice(commands(), MAX_WEIGHT + 1))
        if len(first) <= MAX_WEIGHT:
            device = view.device if first else device
            return batch_node(self._backend, name, first, device, COMPUTE, accesses)

        def fill() -> None:
            with Errand(self._engine, name) as errand:
                errand.start(commands(), view.device, COMPUTE)

        return host_node(name, fill, self._staging.movers, accesses)

    # Nodes

    def _direct(self, pairs: Sequence[tuple[View, View]], name: str, device: int) -> Node | None:
        commands: list[Command] = []
        devices = set(range(len(self._heaps)))
        routes = set()
        for dst, src in pairs:
            devices &= self._issuers(dst, src)
            if not devices or dst.overlaps(src):
                return None
            layout = self._layout(dst, src)
            if len(commands) + layout.count > MAX_WEIGHT or _is_gather(layout, dst, src):
                return None
            commands += layout.commands()
            routes.add(_route(dst, src))
        route = routes.pop() if len(routes) == 1 else TRANSFER
        device = device if device in devices else min(devices)
        return batch_node(self._backend, name, commands, device, route)

    def _through_scratch(self, dst: View, src: View, name: str) -> Node | None:
        """Copy between overlapping views of a device, which drivers leave undefined."""
        if dst.device == HOST:
            return None
        dst, src = in_memory_order(dst, src)
        try:
            lease = self._heaps[dst.device].allocate(dst.nbytes, insist=False)
        except OutOfMemoryError:
            return None  # A host job needs no device memory.
        scratch = View(lease.block.address, dst.shape, None, dst.dtype, dst.device, lease.tracker)
        node = self._direct([(scratch, src), (dst, scratch)], name, dst.device)
        if node is not None:
            node.accesses = scratch.accesses(OVERWRITE)
            node.keep = lease
        return node

    def _half(self, dst: View, src: View, name: str) -> Node | None:
        if dst.device == src.device:
            return host_node(name, partial(_copy_on_host, dst, src), self._host_copies)
        layout = self._layout(dst, src)
        return (
            self._commands(dst, src, name, layout.commands())
            if layout.count <= MAX_WEIGHT
            else None
        )

    def _commands(self, dst: View, src: View, name: str, commands: Iterable[Command]) -> Node:
        device = max(dst.device, src.device)
        return batch_node(self._backend, name, list(commands), device, _route(dst, src))

    def _layout(self, dst: View, src: View) -> Layout:
        return Layout(dst, src, self._max_pitch)

    def _issuers(self, dst: View, src: View) -> set[int]:
        """Return the devices whose streams can reach both sides."""
        if dst.device != HOST and src.device != HOST:
            pairs = (dst.device, src.device), (src.device, dst.device)
            return {one for one, other in pairs if one == other or (one, other) in self._peers}
        host, other = (dst, src) if dst.device == HOST else (src, dst)
        if other.device != HOST and (self._backend.copies_pageable or self.is_pinned(host)):
            return {other.device}
        return set()

    # The job, on a worker

    def _move_all(self, pairs: Sequence[tuple[View, View]], name: str) -> None:
        for dst, src in pairs:
            if dst.nbytes:
                self._move(dst, src, name)

    def _move(self, dst: View, src: View, name: str) -> None:
        if dst.device == src.device == HOST:
            _copy_on_host(dst, src)
            return
        layout = self._layout(dst, src)
        scattered = layout.count > MAX_WEIGHT and layout.width * layout.height < _TINY
        issuers = self._issuers(dst, src)
        if dst.overlaps(src) or (scattered and HOST not in (dst.device, src.device)):
            spare = host_view(np.empty(dst.shape, dst.dtype), Tracker())
            self._move(spare, src, name)
            self._move(dst, spare, name)
        elif issuers and not scattered and not _is_gather(layout, dst, src):
            with Errand(self._engine, name, (dst, src)) as errand:
                errand.start(layout.commands(), min(issuers), _route(dst, src))
        else:
            with self._staging.chunks() as buffers, Errand(self._engine, name) as errand:
                self._move_in_chunks(dst, src, buffers, errand)

    def _move_in_chunks(self, dst: View, src: View, buffers: list[View], errand: Errand) -> None:
        """Pass a copy through two buffers in turn, so that one fills while the other empties."""
        dst, src = _in_device_order(dst, src)
        if dst.dtype.itemsize > CHUNK:
            dst, src = _as_bytes(dst), _as_bytes(src)

        def start(dst: View, src: View) -> Node | None:
            if dst.device == src.device:
                _copy_on_host(dst, src)
                return None
            commands = self._layout(dst, src).commands()
            return errand.start(commands, max(dst.device, src.device), _route(dst, src))

        filling: deque[tuple[Node | None, View, View]] = deque()
        emptying: deque[Node | None] = deque()

        def empty_oldest() -> None:
            arrival, part, buffer = filling.popleft()
            errand.wait(arrival)
            emptying.append(start(part, buffer))

        for turn, key in enumerate(chunks(dst.shape, CHUNK // dst.dtype.itemsize)):
            if turn >= len(buffers):
                errand.wait(emptying.popleft())
            part = dst.index(key)
            buffer = buffers[turn % len(buffers)].packed_like(part)
            filling.append((start(buffer, src.index(key)), part, buffer))
            if src.device == HOST or len(filling) == len(buffers):
                empty_oldest()
        while filling:
            empty_oldest()


def _route(dst: View, src: View) -> int:
    return UPLOAD if src.device == HOST else DOWNLOAD if dst.device == HOST else TRANSFER


def _in_device_order(dst: View, src: View) -> tuple[View, View]:
    """Leave all reversing and transposing to the host side, where NumPy does it."""
    if dst.device == HOST:
        src, dst = in_memory_order(src, dst)
        return dst, src
    return in_memory_order(dst, src)


def _is_gather(layout: Layout, dst: View, src: View) -> bool:
    """Whether a host side's strides cut a sizeable copy into narrow rows."""
    strided = any(view.device == HOST and not view.contiguous for view in (dst, src))
    return strided and layout.width < _NARROW and dst.nbytes > _TINY


def _as_bytes(view: View) -> View:
    shape = (*view.shape, view.dtype.itemsize)
    return view.at(view.address, shape, (*view.strides, 1), np.dtype(np.uint8))


def _copy_on_host(dst: View, src: View) -> None:
    # NumPy gets some overlapping copies wrong: those in one dimension, with unequal steps.
    np.copyto(dst.raw(), src.raw().copy() if dst.overlaps(src) else src.raw())


def _fill_on_host(view: View, element: bytes) -> None:
    raw = view.raw()
    raw[...] = np.frombuffer(element, raw.dtype)[0]
