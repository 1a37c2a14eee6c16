"""Turns copies and fills into steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import HOST, Command
from .._engine import (
    MAX_WEIGHT,
    NO_WORKER,
    OVERWRITE,
    READ,
    Access,
    Route,
    Step,
    Tracker,
    Work,
    host_step,
)
from .._errors import OutOfMemoryError
from .allocator import CachingAllocator
from .errand import Errand
from .host import copy_on_host, fill_on_host
from .layout import fill_commands, in_memory_order
from .mover import Mover, in_device_order, is_gather, route_of
from .native import CopierBase, View, host_view

Pairs = Sequence[tuple[View, View]]


class Copier(CopierBase):
    """Chooses for each copy the first of three ways that can do it.

    1. One device step, if the driver can reach both sides in a few commands.
    2. Two steps with a staging slot between them, so that the device half is still issued ahead.
    3. A host job, which starts once its dependencies are complete and can do anything.
    """

    def __init__(self, pinned: CachingAllocator, allocators: Sequence[CachingAllocator]) -> None:
        self._engine = engine = pinned.engine
        self._allocators = allocators
        self.mover = Mover(pinned)
        self.staging = self.mover.staging
        super().__init__(pinned, self.staging.slots)
        # On a stepped device a worker's timing would change the order, which its seed must fix.
        self._host_copies = NO_WORKER if engine.backend.stepped else engine.threads.add_limiter(4)

    def plan_copy(self, pairs: Pairs, name: str, device: int, reusable: bool = False) -> list[Step]:
        """Return steps that copy each source to its destination, in order.

        They go on `device` if there is a choice. A `reusable` plan is one step, with no slot.
        """
        pairs = [(dst, src) for dst, src in pairs if dst.nbytes]
        accesses: list[Access] = []
        for dst, src in pairs:
            accesses += src.accesses(READ) + dst.accesses(OVERWRITE)
        step = self.direct(pairs, device)
        if step is None and len(pairs) == 1:
            dst, src = pairs[0]
            if dst.overlaps(src):
                step = self._through_scratch(dst, src)
            elif not reusable and (halves := self.through_slot(dst, src)):
                return halves
        step = step or self.job(pairs, name)
        step.accesses += tuple(accesses)
        step.nbytes = sum(view.nbytes for pair in pairs for view in pair if view.device == HOST)
        return [step]

    def plan_snapshot(self, dst: View, src: View, name: str) -> Step:
        """Copy a host view now, and return a step that uploads the copy to a packed array."""
        own = self.staging.slot(src) if dst.nbytes and dst.device != HOST else None
        own = own or host_view(np.empty(src.shape, src.dtype), Tracker())
        if own.nbytes:
            copy_on_host(own, src)
        step = self.direct([(dst, own)], 0) or self.job([(dst, own)], name)
        step.accesses, step.nbytes, step.keep = dst.accesses(OVERWRITE), dst.nbytes, own
        return step

    def plan_downloads(self, pairs: Sequence[tuple[NDArray[Any], View]], name: str) -> list[Step]:
        """Return steps that fill new arrays, which no other task knows."""
        steps: list[Step] = []
        for result, src in pairs:
            steps += self.plan_copy([(host_view(result, Tracker()), src)], name, max(src.device, 0))
        # Each step needs the one before, so this way the device waits for no worker.
        return sorted(steps, key=lambda step: step.work == Work.HOST)

    def plan_fill(self, parts: Sequence[tuple[View, bytes]], name: str, device: int) -> Step:
        """Return a step that sets each of one array's parts to its element."""
        view = parts[0][0]
        accesses = tuple(access for part, _ in parts for access in part.accesses(OVERWRITE))
        if view.device == HOST and view.nbytes:
            return host_step(partial(fill_on_host, parts), self._host_copies, accesses)

        def commands() -> Iterator[Command]:
            for part, element in parts:
                yield from fill_commands(part, element, self.mover.max_pitch)

        first = list(itertools.islice(commands(), MAX_WEIGHT + 1))
        if len(first) <= MAX_WEIGHT:
            return Step(accesses=accesses, commands=first, device=view.device if first else device)

        def fill() -> None:
            with Errand(self._engine, name) as errand:
                errand.start(commands(), view.device, Route.COMPUTE)

        return host_step(fill, self.staging.movers, accesses)

    # The three ways

    def direct(self, pairs: Pairs, device: int) -> Step | None:
        """Return a device step, with no accesses, if there can be one."""
        commands: list[Command] = []
        devices = set(range(len(self._allocators)))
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
        route = routes.pop() if len(routes) == 1 else Route.TRANSFER
        device = device if device in devices else min(devices)
        return Step(commands=commands, device=device, route=route)

    def through_slot(self, dst: View, src: View) -> list[Step]:
        """Return two halves, or none."""
        if dst.device == src.device or not dst.nbytes:
            return []
        dst, src = in_device_order(dst, src)
        middle = self.staging.slot(dst)
        if middle is None:
            return []
        first, second = self._half(middle, src), self._half(dst, middle)
        if first is None or second is None:
            return []
        first.accesses, first.harmless = src.accesses(READ), src.device == HOST
        second.accesses, second.keep, second.nbytes = dst.accesses(OVERWRITE), middle, dst.nbytes
        return [first, second]

    def job(self, pairs: Pairs, name: str) -> Step:
        """Return a host step, with no accesses, that does any copies."""
        return host_step(partial(self.mover.move_all, pairs, name), self.staging.movers)

    def _through_scratch(self, dst: View, src: View) -> Step | None:
        """Copy between overlapping views of a device, which drivers leave undefined."""
        if dst.device == HOST:
            return None
        dst, src = in_memory_order(dst, src)
        try:
            block = self._allocators[dst.device].allocate(dst.nbytes, insist=False)
        except OutOfMemoryError:
            return None  # A host job needs no device memory.
        scratch = View(block.address, dst.shape, None, dst.dtype, dst.device, block.tracker)
        step = self.direct([(scratch, src), (dst, scratch)], dst.device)
        if step is not None:
            step.accesses, step.keep = scratch.accesses(OVERWRITE), block
        return step

    def _half(self, dst: View, src: View) -> Step | None:
        if dst.device == src.device:
            step = host_step(partial(copy_on_host, dst, src), self._host_copies)
            step.unordered = True  # Only the device half takes a turn on a named stream.
            return step
        layout = self.mover.layout(dst, src)
        if layout.count > MAX_WEIGHT:
            return None
        device = max(dst.device, src.device)
        return Step(commands=list(layout.commands()), device=device, route=route_of(dst, src))
