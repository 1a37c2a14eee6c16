"""Lets the arrays that are made and dropped inside a capture share memory.

Which arrays those are is known only at its end. Until then each new array takes the block of one
that has been dropped, which keeps the peak low. Then the dropped ones are packed again, by the
tasks that use them, and away from those that live on.
"""

from __future__ import annotations

import bisect
import dataclasses
import heapq
import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, allocate
from .._backends import HOST
from .._containers import replace
from .._engine import OBSERVE
from .._memory import Allocation, Shape, View
from .._runtime import DeviceState, Runtime


@dataclasses.dataclass(eq=False)
class _Tenant:
    """An array made in the capture. Those of one block share its tracker, which orders them."""

    state: DeviceState
    nbytes: int
    block: Allocation
    lease: weakref.ref[Allocation]
    #: The places of the tasks that use it.
    uses: list[int] = dataclasses.field(default_factory=list)


class _Ghost(Array):
    """An array as a captured task holds it, which does not keep it from being dropped."""

    __slots__ = ("origin", "tenant")

    tenant: _Tenant
    origin: int


class _Shelf:
    """Blocks that are free, by device and size."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[object, int], list[Allocation]] = {}
        #: For each pool, the sizes that it has any of, in order.
        self._sizes: dict[object, list[int]] = {}

    def put(self, block: Allocation) -> None:
        size = block.tracker.stop - block.address
        if (block.cache, size) not in self._blocks:
            bisect.insort(self._sizes.setdefault(block.cache, []), size)
        self._blocks.setdefault((block.cache, size), []).append(block)

    def take(self, state: DeviceState, nbytes: int) -> Allocation | None:
        """Return the smallest that fits."""
        sizes = self._sizes.get(state.allocator, [])
        place = bisect.bisect_left(sizes, nbytes)
        if not nbytes or place == len(sizes):
            return None
        block = self._blocks[key := (state.allocator, sizes[place])].pop()
        if not self._blocks[key]:
            del self._blocks[key], sizes[place]
        return block


class Temporaries:
    """Only the capturing task uses it. The captured tasks' arguments keep the memory."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._tenants: list[_Tenant] = []
        #: The newest tenant of each block, by address; and the addresses where that has gone.
        self._newest: dict[int, _Tenant] = {}
        self._vacated: list[int] = []
        self._vacant = _Shelf()

    def empty(self, state: DeviceState, shape: Shape, dtype: np.dtype[Any]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        while self._vacated:
            if _is_private(left := self._newest[self._vacated.pop()].block):
                self._vacant.put(left)
        if (block := self._vacant.take(state, nbytes)) is None:
            array = allocate(state, shape, dtype)
            if (block := array._allocation) is None or array._view.device == HOST:
                return array
        lease = block.sublet(dtype)
        watch = weakref.ref(lease, partial(_vacate, self._vacated, block.address))
        self._newest[block.address] = tenant = _Tenant(state, nbytes, block, watch)
        self._tenants.append(tenant)
        return Array(
            state, View(block.address, shape, None, dtype, state.number, block.tracker), lease
        )

    def release(self, things: Sequence[Any], place: int) -> tuple[Any, ...]:
        """Return what a task takes, with ghosts for the arrays that were made in the capture."""
        return replace(things, partial(self._ghost, place)) if self._tenants else tuple(things)

    def pack(self) -> set[int]:
        """Give the dropped arrays their places. Return the trackers that only the graph knows."""
        staying = {
            one for one in self._newest.values() if one.lease() or not _is_private(one.block)
        }
        spare, free = _Shelf(), _Shelf()
        for tenant in self._newest.values():
            if tenant not in staying:
                spare.put(tenant.block)
        moving = [one for one in self._tenants if one.uses and one not in staying]
        #: A heap of the blocks that have a tenant, by the last task that uses it.
        taken: list[tuple[int, int, Allocation]] = []
        for tenant in sorted(moving, key=lambda one: (one.uses[0], -one.nbytes)):
            while taken and taken[0][0] < tenant.uses[0]:
                free.put(heapq.heappop(taken)[-1])
            need = tenant.state, tenant.nbytes
            block = free.take(*need) or spare.take(*need)
            tenant.block = block or tenant.state.allocator.allocate(tenant.nbytes)
            heapq.heappush(taken, (tenant.uses[-1], id(tenant), tenant.block))
        self._tenants, self._newest, self._vacant = [], {}, _Shelf()
        return {tenant.block.tracker.whole(OBSERVE).tracker for tenant in moving}

    @staticmethod
    def moved(leaf: Any) -> Any:
        if not isinstance(leaf, _Ghost) or leaf.origin == leaf.tenant.block.address:
            return leaf
        view, block = leaf._view, leaf.tenant.block
        layout = view.shape, view.strides, view.dtype, view.device
        return Array(
            leaf._state,
            View(view.address - leaf.origin + block.address, *layout, block.tracker),
            block,
        )

    def _ghost(self, place: int, leaf: Any) -> Any:
        lease = leaf._allocation if isinstance(leaf, Array) else None
        tenant = None if lease is None else self._newest.get(lease.address)
        if lease is None or tenant is None or tenant.lease() is not lease:
            return leaf
        if self._runtime.addresses.find(lease.address):
            return leaf  # Its address is out, so it could not be moved.
        tenant.uses.append(place)
        ghost = _Ghost(leaf._state, leaf._view)
        ghost.tenant, ghost.origin = tenant, lease.address
        return ghost


def _is_private(block: Allocation) -> bool:
    """Whether only captured tasks have had it. Anyone else may have left something in it."""
    return not block.tracker.was_used and block.serial not in block.cache.consumers


def _vacate(vacated: list[int], address: int, _: object) -> None:
    vacated.append(address)
