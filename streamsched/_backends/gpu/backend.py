"""The part of a GPU back end that CUDA and HIP have in common."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

from ..._errors import DeviceError, Error, OutOfMemoryError
from ..base import DEFAULT_STREAMS
from ..commands import GraphNode, Replay
from ..compiled import CompiledBackend
from ..device import Device
from ..native import GpuDriver
from .driver import (
    CAPTURE_IMPLICIT,
    CAPTURE_NOT_ENDED,
    NOT_READY,
    PEER_ACCESS_ALREADY_ENABLED,
    TOO_MANY_PEERS,
    Call,
    Driver,
    rollback,
)
from .graph import Graph

# Flags, whose values are the same in both drivers.
_STREAM_NON_BLOCKING = 1
_HOST_PORTABLE_AND_MAPPED = 1 | 2
#: Lower is sooner, and both drivers clamp it to what the device has.
_HIGHEST_PRIORITY = -100


_UNTIMED_EVENTS_AT_OPEN = 32
_TIMED_EVENTS_AT_OPEN = 4


class Stream:
    __slots__ = ("device", "handle", "lent", "priority")

    def __init__(self, handle: Any, device: int, priority: int = 0) -> None:
        self.handle = handle
        self.device = device
        self.priority = priority
        self.lent = False


class GpuBackend(CompiledBackend):
    """Any thread may use it. It takes no lock: each change to its lists and sets is atomic."""

    has_graphs = True

    _graph_type: ClassVar[type[Graph]]

    def __init__(self, driver: Driver, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self.driver = driver
        self._calls = driver.calls
        #: What each driver calls a device when it binds one: a context or an ordinal.
        self.contexts: list[Any] = []
        self._streams: set[Stream] = set()
        self._events: GpuDriver | None = None
        with rollback() as undo, driver.relaxed():
            undo.append(self.close)
            for device in self.devices:
                self.contexts.append(self._retain(device))
            contexts = [int(context) for context in self.contexts]
            events = GpuDriver(self.devices[0].backend, driver.table, contexts, driver.named_error)
            self.native = self._events = events
            for position in range(len(contexts)):
                with self.bound(position):
                    events.stock(position, False, _UNTIMED_EVENTS_AT_OPEN)
                    events.stock(position, True, _TIMED_EVENTS_AT_OPEN)

    @abstractmethod
    def _retain(self, device: Device) -> Any:
        """Return the device's entry for `contexts`."""

    def _release(self, device: Device) -> None:
        return

    def _position(self, index: int) -> int | None:
        """Return where the device with this index is in `devices`."""
        return next((at for at, device in enumerate(self.devices) if device.index == index), None)

    def _relaxed_call(self, call: Call, *args: Any) -> Any:
        with self.driver.relaxed():
            return self.driver.call(call, *args)

    def adopt_thread(self) -> None:
        self.native.adopt_thread()
        self.driver.thread.relaxed = True

    # Streams and events

    def create_stream(self, device: int) -> Stream:
        return self._create_stream(device, 0)

    def create_urgent_stream(self, device: int) -> Stream:
        return self._create_stream(device, _HIGHEST_PRIORITY)

    def _create_stream(self, device: int, priority: int) -> Stream:
        stream = Stream(None, device, priority)  # First, so that no interrupt loses the handle.
        with rollback() as undo, self.driver.relaxed():
            try:
                stream.handle, stream.lent = self._lent_streams(device, priority).popleft(), True
            except IndexError:
                create = self._calls.stream_create
                stream.handle = self.driver.call(create, _STREAM_NON_BLOCKING, priority)
            undo.append(partial(self.destroy_stream, stream))
            if stream.lent:
                self._release(self.devices[device])
        self._streams.add(stream)
        return stream

    def destroy_stream(self, stream: Stream) -> None:
        self._streams.discard(stream)
        destroy = partial(self._relaxed_call, self._calls.stream_destroy, stream.handle)
        if not stream.lent:
            destroy()
            return
        with rollback() as undo:
            undo.append(destroy)
            self._retain(self.devices[stream.device])
        self._lent_streams(stream.device, stream.priority).append(stream.handle)

    def _lent_streams(self, device: int, priority: int) -> deque[Any]:
        return self.driver.lent_streams[self.devices[device].index, priority]

    def lend(self, stream: Stream) -> None:
        stream.lent = True

    def is_capturing(self, stream: Stream) -> bool:
        ask = self._calls.stream_is_capturing
        state = self.driver.attempt((CAPTURE_IMPLICIT,), ask, stream.handle)
        return state is None or bool(state)

    def abort_capture(self, stream: Stream) -> None:
        end = self._calls.stream_end_capture
        if (graph := self.driver.attempt(CAPTURE_NOT_ENDED, end, stream.handle)) is not None:
            self.driver.call(self._calls.graph_destroy, graph)

    def stream_handle(self, stream: Stream) -> int:
        return int(stream.handle)

    def foreign_stream(self, device: int, handle: int) -> Stream:
        # The per-thread stream would be another one on each of our threads. The legacy stream is
        # ordered against all of them, so it stands in.
        if handle in DEFAULT_STREAMS:
            handle = self.driver.legacy_stream
        return Stream(self.driver.stream_type(handle), device)

    # Commands

    def connect(self, device: int, peer: int) -> bool:
        if device == peer:
            return True
        indices = self.devices[device].index, self.devices[peer].index
        if not self.driver.call(self._calls.can_access_peer, *indices):
            return False
        # Access is never disabled again, since other libraries may have come to rely on it.
        enable = self._calls.enable_peer_access
        with self.bound(device), self.driver.relaxed():
            status = enable(self.contexts[peer], 0)[0]
        if status in (PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS):
            self.driver.dismiss(status)
        elif status:
            raise self.driver.error(status, enable)
        return bool(status != TOO_MANY_PEERS)

    def create_graph(self, device: int, nodes: Sequence[GraphNode]) -> Graph:
        with rollback() as undo, self.driver.relaxed():
            graph = self._graph_type(self.driver, self.contexts[device], nodes)
            undo.append(graph.destroy)
        return graph

    def launch_graph(self, stream: Stream, graph: Graph) -> None:
        self.enqueue(stream, Replay(graph))

    def destroy_graph(self, graph: Graph) -> None:
        with self.driver.relaxed():
            graph.destroy()

    # Memory

    def allocate(self, device: int, nbytes: int) -> int:
        with rollback() as undo, self.driver.relaxed():
            address = self._allocate(f"on {self.devices[device]}", self._calls.allocate, nbytes)
            undo.append(partial(self.free, device, address))
        return address

    def free(self, device: int, address: int) -> None:
        self._relaxed_call(self._calls.free, address)

    def allocate_host(self, nbytes: int) -> int:
        with rollback() as undo, self.bound(0), self.driver.relaxed():
            call = self._calls.allocate_host
            address = self._allocate("of pinned memory", call, nbytes, _HOST_PORTABLE_AND_MAPPED)
            undo.append(partial(self.free_host, address))
        return address

    def free_host(self, address: int) -> None:
        with self.bound_to_release(0):
            self._relaxed_call(self._calls.free_host, address)

    def _allocate(self, where: str, call: Call, nbytes: int, *flags: int) -> int:
        try:
            return int(self.driver.call(call, nbytes, *flags))
        except (OutOfMemoryError, OverflowError):
            raise OutOfMemoryError(
                f"the driver refused {nbytes:,} bytes {where}; free some memory or ask for less"
            ) from None

    def memory_info(self, device: int) -> tuple[int, int]:
        free, total = self._relaxed_call(self._calls.memory_info)
        return int(free), int(total)

    # The end

    def quiesce(self) -> None:
        # A faulted device answers with an error at once, but the other devices may still be busy.
        # This polls because a stream sync on HIP can block other threads.
        query = self._calls.stream_query
        for stream in list(self._streams):
            with suppress(DeviceError), self.bound(stream.device), self.driver.relaxed():
                while self.driver.attempt((NOT_READY,), query, stream.handle) is None:
                    time.sleep(0.001)

    def close(self) -> None:
        errors: list[Error] = []

        @contextmanager
        def noting() -> Iterator[None]:
            try:
                yield
            except Error as error:
                errors.append(error)

        for stream in list(self._streams):  # An interrupt kept it from reaching its owner.
            with noting(), self.bound_to_release(stream.device):
                self.destroy_stream(stream)
        while self.contexts:
            device = len(self.contexts) - 1
            if self._events is not None:
                with noting(), self.bound_to_release(device):
                    for event in self._events.surrender(device):
                        with noting():
                            self._relaxed_call(self._calls.event_destroy, event)
            self.contexts.pop()
            with noting():
                self._release(self.devices[device])
        if errors:
            raise errors[0]
