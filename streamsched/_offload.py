"""Runs a model whose weights do not fit the device, with mirrors as their cache."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Final, TypeVar

from ._arrays import TORCH, Array, export, make_capsule
from ._calls import adapt, values
from ._engine import READ, UPDATE
from ._errors import OutOfMemoryError
from ._mirrors import Lease
from ._runtime import Task, run_blocking, wait
from ._scheduler import Scheduler
from ._torch import devices, weights

_Module = TypeVar("_Module")
#: The blocks of one operator, each with whether it is written.
_Uses = tuple[tuple[weights.Block, bool], ...]

#: What the allocator may add to a block.
_PADDING: Final = 512
#: A weight past this size takes several chunks to upload.
_LARGE: Final = 4 << 20
#: The operators that may be fetched ahead.
_MOST_AHEAD: Final = 16


def offload(model: _Module, device: Any = "auto", *, memory_limit: float) -> _Module:
    """Change a module whose weights are on the host, so that it runs as if they were on the device.

    At most `memory_limit` of them are there at once. The rest are uploaded ahead of their use.
    """
    module: Any = model
    blocks, chosen = weights.blocks_of(module), Scheduler(devices.preferred(device)).current_device
    limit, target = values.memory_limit(memory_limit, chosen), devices.theirs(chosen, "offload")
    if limit is None:
        raise TypeError("offload: memory_limit is a number of bytes or a fraction, not None")
    if chosen.backend == "webgpu":
        raise ValueError(f"offload: PyTorch does not run on {chosen}")
    layers: dict[str, set[weights.Block]] = {}
    for _, path, _, tensor in weights.held_by(module):
        layers.setdefault(path or type(module).__name__, set()).update(
            filter(None, [blocks.get(id(tensor))])
        )
    for name, own in layers.items():
        if (nbytes := _room_for(own)) > limit:
            raise OutOfMemoryError(
                f"offload: the layer {name} takes {nbytes:,} bytes, past memory_limit={limit:,}"
            )
    sched = Scheduler(chosen, streams=1, memory_limit=limit)
    if _room_for(set(blocks.values())) <= limit:
        module.to(target)
    else:
        weights.replace(module, blocks, _Lender(sched, set(blocks.values()), limit), target)
    module.offload_scheduler = sched
    return model


def _room_for(blocks: Iterable[weights.Block]) -> int:
    return sum([-(-block.nbytes // _PADDING) * _PADDING for block in blocks])


class _Lender:
    """Fetches each operator's weights, and those that followed it last time. One runs at a time."""

    def __init__(self, sched: Scheduler, blocks: set[weights.Block], limit: int) -> None:
        self._sched, self._runtime, self._limit = sched, sched._open(), limit
        self._scope, self._lock = self._runtime.scope, threading.RLock()
        self._mirrors = {block: sched.mirror(block.array()) for block in blocks}
        # In one segment, weights of any sizes can take each other's room.
        self._scope.state.allocator.stock(limit // _PADDING * _PADDING, 1)
        if max(block.nbytes for block in blocks) > _LARGE:
            self._runtime.copier.staging.widen()
        #: What came after each operator, and since a weight may be used twice after each pair.
        self._next: dict[tuple[_Uses | None, _Uses], _Uses] = {}
        self._last: tuple[_Uses | None, _Uses] = None, ()
        self._ahead: deque[tuple[_Uses, Lease]] = deque()
        #: Those for which the weights in use have once left no gap. They wait for their turn.
        self._refused: set[_Uses] = set()
        self._largest = 0
        weakref.finalize(self, self._runtime.end, "dropped").atexit = False

    def run(
        self, name: str, uses: dict[weights.Block, bool], body: Callable[[Sequence[Any]], Any]
    ) -> Any:
        now = tuple(uses.items())
        with self._lock:
            try:
                lease = self._take(now)
                if not self._fetch_ahead(_room_for(uses)):
                    self._drop_ahead()
                    lease.end(None)
                    lease = self._lease(now)
                try:
                    self._follow(lease.arrival)
                    return self._call(name, partial(body, list(map(_capsule, lease.arrays))))
                finally:
                    is_usable = (
                        self._runtime.lanes[0].is_on_gpu and self._runtime.engine.fault is None
                    )
                    lease.end(self._runtime.external.follow(TORCH, 0) if is_usable else None)
            except BaseException:
                self._drop_ahead()  # An interrupt may have emptied the device.
                raise

    def flush(self) -> None:
        with self._lock:
            self._drop_ahead()  # One that is to write would no longer count as changed.
            for mirror in self._mirrors.values():
                run_blocking(mirror.flush())

    def _take(self, now: _Uses) -> Lease:
        before = self._last[1]
        self._next[self._last] = self._next[None, before] = now
        self._last = before, now
        if self._ahead and self._ahead[0][0] == now:
            return self._ahead.popleft()[1]
        self._drop_ahead()
        try:
            return self._lease(now)
        except OutOfMemoryError as error:
            names = ", ".join(block.name for block, _ in now)
            raise OutOfMemoryError(f"offload: {names} do not fit together: {error}") from None

    def _fetch_ahead(self, held: int) -> bool:
        """Return whether the leases still hold, which they do not after one has been refused."""
        self._largest = max(self._largest, held)
        # Two of the largest keep the bus busy. More would only push out what could have stayed.
        room = min(2 * self._largest, self._limit - held)
        chain = [*self._last, *[uses for uses, _ in self._ahead]]
        taken = {block for uses in chain[2:] for block, _ in uses or ()}
        while len(self._ahead) < _MOST_AHEAD:
            last = chain[-1] or ()
            uses = self._next.get((chain[-2], last), self._next.get((None, last)))
            if uses is None or uses in self._refused:
                break
            taken.update(block for block, _ in uses)
            if _room_for(taken) > room:
                break
            try:
                self._ahead.append((uses, self._lease(uses)))
            except OutOfMemoryError:
                self._refused.add(uses)
                return False
            chain.append(uses)
        return True

    def _drop_ahead(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].end(None)

    def _lease(self, uses: _Uses) -> Lease:
        self._runtime.require_usable()
        modes = [UPDATE if is_written else READ for _, is_written in uses]
        return Lease(
            self._scope, uses[0][0].name, [self._mirrors[block] for block, _ in uses], modes
        )

    def _follow(self, task: Task[Any]) -> None:
        """Make what this thread does next follow a task."""
        if self._runtime.lanes[0].is_on_gpu and not task.done():
            run_blocking(task.handoff(TORCH.current_stream(self._scope.state.device.index)))
        else:
            run_blocking(wait(self._runtime.engine, task, True))

    def _call(self, name: str, work: Callable[[], Any]) -> Any:
        if not self._runtime.engine.tracing.is_active:
            return work()
        # Only a task shows in the trace.
        results: list[Any] = []
        noting = adapt("offload", TORCH, lambda: results.append(work()), independent=False)
        self._follow(self._sched.run_on_stream(noting, name=name))
        return results.pop()


def _capsule(array: Array) -> Any:
    return make_capsule(array._view, array, *export.dlpack_device(array), False, False)
