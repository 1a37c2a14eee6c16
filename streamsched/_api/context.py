"""What a scheduler's tasks, arrays and kernels share: admission, scopes and submission."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import get_ident
from typing import Any, Final, NamedTuple, TypeVar

import anyio
from anyio.lowlevel import current_token

from .._backends.device import Device
from .._errors import BacklogError, ClosedError, DeviceLostError
from .._run.heap import Heap
from .._run.node import HOST, Node, StreamLane, host_node
from .._run.runtime import Runtime
from .._run.waiting import outcome
from .stream import Stream, device_index_of, handle_of

T = TypeVar("T")

_UNBOUND: Final = 0
_CLOSED: Final = -1


class Site:
    """One device of one scheduler."""

    __slots__ = ("context", "device", "heap", "number")

    def __init__(self, context: Context, number: int, device: Device, heap: Heap) -> None:
        self.context = context
        self.number = number
        self.device = device
        self.heap = heap


class Collector:
    """Gathers one async task's submissions, for a group or a capture.

    Tasks started inside the block inherit the scope, even past its end, hence the owner.
    """

    __slots__ = ("keep", "nodes", "owner")

    def __init__(self) -> None:
        self.owner: int | None = anyio.get_current_task().id
        self.nodes: list[Node] = []
        self.keep: list[object] = []

    def is_mine(self) -> bool:
        try:
            return self.owner is not None and self.owner == anyio.get_current_task().id
        except (RuntimeError, AttributeError):  # A callback of the loop's, outside any task.
            return False


class Scope(NamedTuple):
    """The `with` blocks that an async task is in."""

    site: Site
    lane: StreamLane | None = None
    groups: tuple[Collector, ...] = ()
    capture: Collector | None = None
    #: Whether `on` has named the site.
    chosen: bool = False


class Context:
    """Belongs to the thread of the first event loop that submits to it."""

    def __init__(self, runtime: Runtime, max_pending: int, check: bool, fallback: bool) -> None:
        self.runtime = runtime
        self.engine = runtime.engine
        self.progress = runtime.progress
        self.max_pending = max_pending
        self.check = check
        self.host_fallback = fallback
        backend = runtime.backend
        self.audits = backend.audits
        self.sites = [
            Site(self, number, device, runtime.heaps[number])
            for number, device in enumerate(backend.devices)
        ]
        self.streams = [
            Stream(lane.id, self.sites[lane.device].device, lane.kind, self._handle(lane))
            for lane in runtime.lanes
        ]
        self.outermost = Scope(self.sites[0])
        self._scope = ContextVar("streamsched scope", default=self.outermost)
        self._thread = _UNBOUND
        # Nobody can close it any more, so it closes itself once its tasks end.
        weakref.finalize(self, runtime.close).atexit = False

    @property
    def closed(self) -> bool:
        return self._thread == _CLOSED

    def close(self) -> None:
        self._thread = _CLOSED

    def admit(self) -> Scope:
        """Refuse a task that cannot be taken. Return the caller's scope."""
        engine = self.engine
        if get_ident() != self._thread or engine.death is not None:
            self.require_usable()
        if engine.pending >= self.max_pending:
            engine.poll()
            if engine.pending >= self.max_pending:
                raise BacklogError(
                    f"{engine.pending} tasks are unfinished, which is max_pending; "
                    f"await sched.wait_for_capacity() before submitting"
                )
        return self._scope.get()

    def admit_live(self, call: str) -> Scope:
        """Like `admit`, for a task that a capture cannot take."""
        self.refuse_capture(call)
        return self.admit()

    def refuse_capture(self, call: str) -> None:
        if capture_of(self.scope) is not None:
            raise RuntimeError(f"{call} cannot be captured: a graph takes launch, copy and fill")

    def require_open(self) -> None:
        death = self.engine.death
        if self.closed and not self.engine.forked:
            raise ClosedError("the scheduler is closed")
        if death is not None:
            raise self.engine.seen(death)

    def require_usable(self) -> None:
        self.require_open()
        if self._thread == _UNBOUND:
            try:
                current_token()
            except RuntimeError:
                raise RuntimeError(
                    "a scheduler is used from async code, in an event loop"
                ) from None
            self._thread = get_ident()
        elif self._thread != get_ident():
            raise RuntimeError(
                "the scheduler belongs to another thread's event loop; submit from there, "
                "for example through anyio.from_thread"
            )

    @property
    def scope(self) -> Scope:
        return self._scope.get()

    def scope_on(self, place: object) -> Scope:
        scope = self.scope
        if place is None:
            return scope
        if isinstance(place, Stream):
            if place not in self.streams:
                raise ValueError(f"{place!r} belongs to another scheduler")
            lane = self.runtime.lanes[place.id]
            return scope._replace(site=self.sites[lane.device], lane=lane, chosen=True)
        if not isinstance(place, Device | str):
            raise TypeError(
                f"on takes a device, its name or one of sched.streams, not {type(place).__name__}"
            )
        for site in self.sites:
            if str(site.device) in (str(place), f"{place}:0"):
                return scope._replace(site=site, lane=None, chosen=True)
        ours = ", ".join(str(site.device) for site in self.sites)
        raise ValueError(f"{place} is not among this scheduler's devices: {ours}")

    def devices_of(self, stream: Any, presumed: int) -> list[int]:
        """Return the devices that another library's stream may be on.

        A bare default handle is taken for both `presumed` and the device that the caller has
        selected, which may order more work but never less.
        """
        device = self.runtime.foreign.device_of(handle_of(stream))
        if device is not None:
            return [device]
        index = device_index_of(stream)
        if index is None:
            scope = self.scope
            selected = scope.site.number if scope.chosen else self.runtime.backend.current_device()
            return [presumed] if selected is None or selected == presumed else [presumed, selected]
        found = [site.number for site in self.sites if site.device.index == index]
        if not found:
            ours = ", ".join(str(site.device) for site in self.sites)
            raise ValueError(f"the stream is on device {index}, and this scheduler has only {ours}")
        return found

    @contextmanager
    def entered(self, scope: Scope) -> Iterator[None]:
        token = self._scope.set(scope)
        try:
            yield
        finally:
            self._scope.reset(token)

    def submit(self, node: Node, scope: Scope, needs: tuple[Node, ...]) -> None:
        """Submit one of the user's tasks, which may have a hidden first half."""
        node.counted = True
        first = node.opener or node
        if needs:
            first.needs += needs
        if first is not node:
            self.engine.submit(first)
        self.engine.submit(node)
        for group in scope.groups:
            if group.is_mine():
                group.nodes.append(node)

    def pin(self, node: Node, scope: Scope) -> Node:
        """Put a node's device work on the scope's stream, if it names one."""
        lane = scope.lane
        if lane is None:
            return node
        halves = [node] if node.opener is None else [node.opener, node]
        on_device = [half for half in halves if half.kind != HOST]
        # A host job's commands go anywhere, but it keeps its place in the stream's order.
        fitting = (
            [half for half in on_device if half.device == lane.device] if on_device else halves
        )
        if not fitting:
            if node.cleanup is not None:
                with self.engine.lock:
                    node.cleanup()
            raise ValueError(
                f"{node.name}: its arrays are on {self.sites[on_device[0].device].device}, but "
                f"sched.on() names a stream of {self.sites[lane.device].device}"
            )
        fitting[0].pinned = lane
        return node

    async def run_chore(self, name: str, chore: Callable[[], T]) -> T:
        """Run something of our own that may block, on a worker. It is no task of the user's."""
        self.require_usable()
        node = host_node(name, chore, self.runtime.chores)
        self.engine.submit(node)
        try:
            result: T = await outcome(self.progress, node)
        except DeviceLostError as error:
            raise self.engine.lost(error) from error.__cause__
        return result

    def _handle(self, lane: StreamLane) -> Any:
        return self.runtime.backend.stream_handle(lane.stream)


def capture_of(scope: Scope) -> Collector | None:
    capture = scope.capture
    return capture if capture is not None and capture.is_mine() else None
