"""Turns copies and fills into nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Final

import numpy as np

from .._backends.commands import HOST, Command
from .._errors import OutOfMemoryError
from .._plan.dag import COMPUTE, TRANSFER
from .._plan.tracker import OVERWRITE, READ, Access, Tracker
from .batch import Errand, batch_node
from .engine import Engine
from .heap import Heap
from .issuer import MAX_WEIGHT
from .layout import fill_commands
from .mover import Mover, copy_on_host, in_device_order, is_gather, route_of
from .node import Node, Quota, host_node
from .views import View, host_view, in_memory_order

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
        self._heaps = heaps
        self.mover = Mover(engine, pinned)
        self._staging = self.mover.staging
        # On a stepped device a worker's timing would change the order, which its seed must fix.
        self._host_copies = None if backend.stepped else Quota(4)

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
        return host_node(name, partial(self.mover.move_all, pairs, name), self._staging.movers)

    def through_slot(self, dst: View, src: View, name: str, fresh: bool = False) -> Node | None:
        """Return the second of two halves. A `fresh` destination is known to no other task."""
        if dst.device == src.device or not dst.nbytes:
            return None
        dst, src = in_device_order(dst, src)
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
            copy_on_host(slot[0], src)
            node = self._commands(dst, slot[0], name, self.mover.layout(dst, slot[0]).commands())
            node.cleanup = slot[1]
        else:
            own = host_view(np.empty(src.shape, src.dtype), Tracker())
            if own.nbytes:
                copy_on_host(own, src)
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
        commands = partial(fill_commands, view, element, self.mover.max_pitch)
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
            devices &= self.mover.issuers(dst, src)
            if not devices or dst.overlaps(src):
                return None
            layout = self.mover.layout(dst, src)
            if len(commands) + layout.count > MAX_WEIGHT or is_gather(layout, dst, src):
                return None
            commands += layout.commands()
            routes.add(route_of(dst, src))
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
            return host_node(name, partial(copy_on_host, dst, src), self._host_copies)
        layout = self.mover.layout(dst, src)
        return (
            self._commands(dst, src, name, layout.commands())
            if layout.count <= MAX_WEIGHT
            else None
        )

    def _commands(self, dst: View, src: View, name: str, commands: Iterable[Command]) -> Node:
        device = max(dst.device, src.device)
        return batch_node(self._backend, name, list(commands), device, route_of(dst, src))


def _fill_on_host(view: View, element: bytes) -> None:
    raw = view.raw()
    raw[...] = np.frombuffer(element, raw.dtype)[0]
