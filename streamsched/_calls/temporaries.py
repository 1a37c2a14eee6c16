"""Lets the arrays that are made and dropped inside a capture share memory.

Which arrays those are is known only at its end. Until then each new array takes the block of one
that has been dropped, which keeps the peak low. Then the dropped ones are packed again, by the
tasks that use them, and away from those that live on.
"""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, allocate
from .._backends import HOST
from .._engine import OBSERVE
from .._memory import Allocation, Shape, View
from .._runtime import Context, DeviceState
from .placeholders import replace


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


class Temporaries:
    """Only the capturing task uses it. The captured tasks' arguments keep the memory."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tenants: list[_Tenant] = []
        #: The newest tenant of each block, by address; and the addresses where that has gone.
        self._newest: dict[int, _Tenant] = {}
        self._vacant: list[int] = []

    def empty(self, state: DeviceState, shape: Shape, dtype: np.dtype[Any]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        vacant = [self._newest[address].block for address in self._vacant[:]]
        block = _best_fit([one for one in vacant if _is_private(one)], state, nbytes)
        if block is not None:
            self._vacant.remove(block.address)
        else:
            array = allocate(state, shape, dtype)
            if (block := array._allocation) is None or array._view.device == HOST:
                return array
        lease = block.sublet(dtype)
        watch = weakref.ref(lease, partial(_vacate, self._vacant, block.address))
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
        spare = [one.block for one in self._newest.values() if one not in staying]
        moving = [one for one in self._tenants if one.uses and one not in staying]
        #: The blocks that have been taken, each with the last task that uses it.
        taken: dict[Allocation, int] = {}
        for tenant in sorted(moving, key=lambda one: (one.uses[0], -one.nbytes)):
            free = [block for block, last in taken.items() if last < tenant.uses[0]]
            tenant.block = (
                _best_fit(free, tenant.state, tenant.nbytes)
                or _best_fit(
                    [one for one in spare if one not in taken], tenant.state, tenant.nbytes
                )
                or tenant.state.allocator.allocate(tenant.nbytes)
            )
            taken[tenant.block] = tenant.uses[-1]
        self._tenants, self._newest = [], {}
        return {block.tracker.whole(OBSERVE).tracker for block in taken}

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
        if self._context.runtime.addresses.find(lease.address):
            return leaf  # Its address is out, so it could not be moved.
        tenant.uses.append(place)
        ghost = _Ghost(leaf._state, leaf._view)
        ghost.tenant, ghost.origin = tenant, lease.address
        return ghost


def _is_private(block: Allocation) -> bool:
    """Whether only captured tasks have had it. Anyone else may have left something in it."""
    return not block.tracker.was_used and block.serial not in block.cache.consumers


def _best_fit(blocks: list[Allocation], state: DeviceState, nbytes: int) -> Allocation | None:
    own = (block for block in blocks if block.cache is state.allocator)
    fitting = [block for block in own if 0 < nbytes <= block.tracker.stop - block.address]
    return min(fitting, key=lambda block: block.size, default=None)


def _vacate(vacant: list[int], address: int, _: object) -> None:
    vacant.append(address)
