"""Carves blocks out of large allocations. Pure bookkeeping, guarded by its owner's lock."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from typing import Final

from .node import RETIRED, Node

ALIGNMENT: Final = 256


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Block:
    __slots__ = ("address", "fences", "segment", "size")

    def __init__(self, address: int, size: int, segment: int, fences: list[Node]) -> None:
        self.address = address
        self.size = size
        #: The address of the allocation that it is part of.
        self.segment = segment
        #: Nodes that may still use it for an earlier owner.
        self.fences = fences


class Pool:
    """Best fit, splitting on the way out and merging on the way back."""

    def __init__(self) -> None:
        #: Sizes by address.
        self.segments: dict[int, int] = {}
        self.reserved = 0
        self._segment_starts: list[int] = []
        self._by_size: list[tuple[int, int]] = []
        self._by_start: dict[int, Block] = {}
        self._by_stop: dict[int, Block] = {}

    def grow(self, address: int, size: int) -> None:
        self.segments[address] = size
        self.reserved += size
        insort(self._segment_starts, address)
        self._link(Block(address, size, address, []))

    def take(self, size: int) -> Block | None:
        """Return a block of exactly this aligned size, if one can be cut."""
        place = bisect_left(self._by_size, (size, 0))
        if place == len(self._by_size):
            return None
        block = self._by_start[self._by_size[place][1]]
        self._unlink(block)
        block.fences = _unretired(block.fences)
        if block.size > size:
            self._link(Block(block.address + size, block.size - size, block.segment, block.fences))
            block.size = size
        return block

    def give(self, block: Block, fences: list[Node]) -> None:
        start, stop = block.address, block.address + block.size
        for neighbour in (self._by_stop.get(start), self._by_start.get(stop)):
            if neighbour is not None and neighbour.segment == block.segment:
                self._unlink(neighbour)
                start = min(start, neighbour.address)
                stop = max(stop, neighbour.address + neighbour.size)
                fences = fences + neighbour.fences
        self._link(Block(start, stop - start, block.segment, _unretired(fences)))

    def shed(self, below: float = math.inf) -> list[int]:
        """Remove the segments under a size that nothing uses, and return their addresses."""
        idle = []
        for address, size in list(self.segments.items()):
            block = self._by_start.get(address)
            if block is not None and block.size == size < below and not _unretired(block.fences):
                self._unlink(block)
                self.forget(address)
                idle.append(address)
        return idle

    def forget(self, segment: int) -> None:
        self.reserved -= self.segments.pop(segment)
        self._segment_starts.remove(segment)

    def holds(self, start: int, stop: int) -> bool:
        place = bisect_right(self._segment_starts, start)
        if not place:
            return False
        segment = self._segment_starts[place - 1]
        return stop <= segment + self.segments[segment]

    def _link(self, block: Block) -> None:
        insort(self._by_size, (block.size, block.address))
        self._by_start[block.address] = self._by_stop[block.address + block.size] = block

    def _unlink(self, block: Block) -> None:
        del self._by_size[bisect_left(self._by_size, (block.size, block.address))]
        del self._by_start[block.address], self._by_stop[block.address + block.size]


def _unretired(nodes: list[Node]) -> list[Node]:
    return [node for node in dict.fromkeys(nodes) if node.state != RETIRED] if nodes else nodes
