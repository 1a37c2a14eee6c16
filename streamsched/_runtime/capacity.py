"""Backpressure: waiting until there is room for more tasks, or for an allocation."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final

from .._errors import OutOfMemoryError
from .._memory import CachingAllocator
from .blocking import sleep
from .waiting import wait

if TYPE_CHECKING:
    from .context import Context

# The marks, unless half of `max_pending` or of `memory_limit` is less.
_TASK_MARK: Final = 1024
_BYTE_MARK: Final = 1 << 30
#: How long those whom the last tasks woke get to drop their arrays.
_GRACE: Final = 0.05


class Keepers:
    """The unfinished functions that keep device arrays from being dropped, oldest first."""

    def __init__(self) -> None:
        self._blocks: dict[weakref.ref[object], dict[tuple[CachingAllocator, int], int]] = {}

    def add(self, call: object, arrays: Sequence[Any]) -> None:
        blocks = filter(None, (getattr(array, "_allocation", None) for array in arrays))
        sizes = {(block.cache, block.serial): block.size for block in blocks}
        self._blocks[weakref.ref(call, self._blocks.pop)] = sizes

    def crowd(self, pool: CachingAllocator) -> bool:
        """Whether they keep more than is free.

        The oldest is left out, and with it whatever all of them take, such as a model's weights.
        """
        free = pool.capacity - pool.allocated
        if pool.allocated <= free:
            return False
        oldest, *later = self._blocks.copy().values() or [{}]
        kept = {key: size for sizes in later for key, size in sizes.items() if key not in oldest}
        return sum(size for (cache, _), size in kept.items() if cache is pool) > free


async def wait_for_room(context: Context, max_pending: int) -> None:
    engine, pools = context.engine, context.runtime.allocators
    tasks = min(_TASK_MARK, max(max_pending // 2, 1))
    nbytes = min(_BYTE_MARK, sum(pool.limit or math.inf for pool in pools) / 2)
    while True:
        context.require_usable()
        context.runtime.collect()
        crowded = engine.pending and any(map(context.keepers.crowd, pools))
        if engine.pending < tasks and engine.held_bytes < nbytes and not crowded:
            return
        await wait(engine, engine.relief())


async def wait_for_memory(context: Context, nbytes: int, padding: int) -> None:
    """Allocate, and drop the block on returning, so that the caller finds it in the cache."""
    engine, pool = context.engine, context.scope.state.allocator
    if nbytes + padding > pool.capacity:
        raise pool.exhausted(nbytes)
    last_try = False
    found = []  # Not the chore's result, which another thread might be the last to let go of.

    def allocate() -> None:
        found.append(pool.make_room(nbytes, padding, insist=last_try))

    while pool.take(nbytes, nbytes + padding) is None:
        ended = engine.submitted - engine.pending, pool.allocated
        try:
            await context.run_chore("allocate", allocate)
        except OutOfMemoryError:
            pool.collect()
            if ended != (engine.submitted - engine.pending, pool.allocated):
                last_try = False
            elif engine.snapshot().live:
                last_try = False
                await wait(engine, engine.relief())
            elif last_try:
                raise
            else:
                last_try = True
                await sleep(_GRACE)
        else:
            found.clear()
            return
