"""Lets the arrays that are made and dropped inside a capture share memory."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, allocate
from .._backends import HOST
from .._engine import OBSERVE
from .._memory import Allocation, Shape, View
from .._runtime import Context, DeviceState
from .placeholders import replace


@dataclasses.dataclass(eq=False)
class _Room:
    """A block that arrays have one after another. They share its tracker, which orders them."""

    state: DeviceState
    block: Allocation
    tenant: weakref.ref[Allocation]
    tenants: int = 1
    #: Where its earlier tenants go, if the last one outlives the capture.
    annex: Allocation | None = None

    @property
    def nbytes(self) -> int:
        return self.block.tracker.stop - self.block.tracker.start


class _Ghost(Array):
    """An array as a captured task holds it, which does not keep it from being dropped."""

    __slots__ = ("room", "turn")

    room: _Room
    turn: int


class Temporaries:
    """The graph keeps this, and with it the memory. Only the capturing task uses it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        #: By their blocks' addresses.
        self._rooms: dict[int, _Room] = {}
        self._vacant: list[_Room] = []

    def empty(self, state: DeviceState, shape: Shape, dtype: np.dtype[Any]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        fitting = (
            room
            for room in list(self._vacant)
            # Another library may still be using what was exported to it.
            if room.state is state and room.block.serial not in state.allocator.consumers
            if 0 < nbytes <= room.nbytes
        )
        if (room := min(fitting, key=lambda one: one.nbytes, default=None)) is not None:
            self._vacant.remove(room)
            room.tenants += 1
        else:
            array = allocate(state, shape, dtype)
            if array._allocation is None or array._view.device == HOST:
                return array
            room = _Room(state, array._allocation, weakref.ref(array._allocation))
            self._rooms[room.block.address] = room
        lease = room.block.sublet(dtype)
        # The callback must not hold the room, or the memory would wait for a collection.
        owner, address = weakref.ref(self), lease.address
        room.tenant = weakref.ref(lease, lambda _: _vacate(owner(), address))
        return Array(state, View(address, shape, None, dtype, state.number, lease.tracker), lease)

    def release(self, things: Sequence[Any]) -> tuple[Any, ...]:
        """Return things with ghosts for their temporaries."""
        return replace(things, self._ghost) if self._rooms else tuple(things)

    def separate(self) -> bool:
        """Find other memory for the earlier tenants of survivors. Return whether there are any."""
        shared = [room for room in self._rooms.values() if room.tenants > 1 and room.tenant()]
        for room in shared:
            room.annex = room.state.allocator.allocate(room.nbytes)
        return bool(shared)

    def moved(self, leaf: Any) -> Any:
        if not isinstance(leaf, _Ghost) or leaf.turn == leaf.room.tenants:
            return leaf
        view, annex = leaf._view, leaf.room.annex
        if annex is None:
            return leaf
        address = view.address - leaf.room.block.address + annex.address
        layout = view.shape, view.strides, view.dtype
        return Array(leaf._state, View(address, *layout, view.device, annex.tracker))

    def hidden(self) -> set[int]:
        """Return the trackers of the memory that only the graph can reach."""
        blocks = (room.annex if room.tenant() else room.block for room in self._rooms.values())
        return {block.tracker.whole(OBSERVE).tracker for block in blocks if block is not None}

    def _ghost(self, leaf: Any) -> Any:
        lease = leaf._allocation if isinstance(leaf, Array) else None
        room = None if lease is None else self._rooms.get(lease.address)
        if lease is None or room is None or room.tenant() is not lease:
            return leaf
        if self._context.runtime.addresses.find(lease.address):
            return leaf  # Its address is out, so it could not be moved.
        ghost = _Ghost(leaf._state, leaf._view)
        ghost.room, ghost.turn = room, room.tenants
        return ghost


def _vacate(temporaries: Temporaries | None, address: int) -> None:
    if temporaries is not None:
        temporaries._vacant.append(temporaries._rooms[address])
