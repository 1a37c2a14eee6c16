"""Backpressure: waiting until there is room for more tasks, or for an allocation."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Final

from .._engine import PRIORITIES, Engine
from .._errors import OutOfMemoryError
from .._memory import Allocation, CachingAllocator
from .blocking import sleep
from .native import Semaphore, wait

if TYPE_CHECKING:
    from .runtime import Runtime

# The marks, unless half of `max_pending` or of `memory_limit` is less.
_TASK_MARK: Final = 1024
_BYTE_MARK: Final = 1 << 30
#: How long those whom the last tasks woke get to drop their arrays.
_GRACE: Final = 0.05
#: A waiter lets more urgent ones pass so many times, as a task does.
_MAX_PASSED: Final = 16


class Capacity:
    """Any thread may use it."""

    def __init__(self, engine: Engine) -> None:
        #: For each priority: lets its waiters through one at a time, and counts them.
        self._turnstiles = [Semaphore(engine, 1) for _ in PRIORITIES]
        self._waiters: list[set[object]] = [set() for _ in PRIORITIES]
        #: The unfinished functions that keep device arrays from being dropped, oldest first.
        self._blocks: dict[weakref.ref[object], Sequence[Any]] = {}

    async def wait(self, runtime: Runtime, nbytes: int, padding: int) -> None:
        priority, me = runtime.scope.priority, object()
        try:
            self._waiters[priority].add(me)
            await self._turnstiles[priority].acquire()
            try:
                await self._wait_for_room(runtime, priority)
                if nbytes and not runtime.options.host_fallback:
                    await _wait_for_memory(runtime, nbytes, padding)
            finally:
                self._turnstiles[priority].release()
        finally:
            self._waiters[priority].discard(me)

    def note_function(self, call: object, arrays: Sequence[Any]) -> None:
        self._blocks[weakref.ref(call, self._blocks.pop)] = arrays

    def _is_crowded(self, pool: CachingAllocator) -> bool:
        """Whether functions keep more than is free.

        The oldest is left out, and with it whatever all of them take, such as a model's weights.
        """
        free = pool.capacity - pool.allocated
        if pool.allocated <= free:
            return False
        oldest, *later = self._blocks.copy().values() or [()]
        kept = _blocks_of(itertools.chain(*later)) - _blocks_of(oldest)
        return sum(block.size for block in kept if block.cache is pool) > free

    async def _wait_for_room(self, runtime: Runtime, priority: int) -> None:
        engine, pools = runtime.engine, [state.allocator for state in runtime.states]
        tasks = min(_TASK_MARK, max(runtime.options.max_pending // 2, 1))
        nbytes = min(_BYTE_MARK, sum(pool.limit or math.inf for pool in pools) / 2)
        passed = 0
        while True:
            runtime.require_usable()
            runtime.collect()
            crowded = engine.pending and any(map(self._is_crowded, pools))
            if engine.pending >= tasks or engine.held_bytes >= nbytes or crowded:
                await wait(engine, engine.next_finished())
            elif passed < _MAX_PASSED and any(self._waiters[priority + 1 :]):
                passed += 1
                await sleep(0)
            else:
                return


def _blocks_of(arrays: Iterable[Any]) -> set[Allocation]:
    return set(filter(None, (getattr(array, "_allocation", None) for array in arrays)))


async def _wait_for_memory(runtime: Runtime, nbytes: int, padding: int) -> None:
    """Allocate, and drop the block on returning, so that the caller finds it in the cache."""
    engine, pool = runtime.engine, runtime.scope.state.allocator
    if nbytes + padding > pool.capacity:
        raise pool.exhausted(nbytes)
    last_try = False
    found = []  # Not the chore's result, which another thread might be the last to let go of.

    def allocate() -> None:
        found.append(pool.make_room(nbytes, padding, insist=last_try))

    while pool.take(nbytes, nbytes + padding) is None:
        ended = engine.submitted - engine.pending, pool.allocated
        try:
            await runtime.run_chore("allocate", allocate)
        except OutOfMemoryError:
            pool.collect()
            if ended != (engine.submitted - engine.pending, pool.allocated):
                last_try = False
            elif engine.snapshot().live:
                last_try = False
                await wait(engine, engine.next_finished())
            elif last_try:
                raise
            else:
                last_try = True
                await sleep(_GRACE)
        else:
            found.clear()
            return
