"""Calling a driver whose bindings return `(status, *results)`."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Final

from ..._errors import DeviceError, DeviceLostError, Error, OutOfMemoryError
from ..native import Table

# Where HIP has one of these statuses, it has CUDA's number for it.
INVALID_VALUE: Final = 1
OUT_OF_MEMORY: Final = 2
NOT_FOUND: Final = 500
NOT_READY: Final = 600
PEER_ACCESS_ALREADY_ENABLED: Final = 704
TOO_MANY_PEERS: Final = 711
#: From the legacy stream, while a stream that it orders itself against is capturing.
CAPTURE_IMPLICIT: Final = 906
#: What ending a capture says if it is broken, or is not this stream's or this thread's to end.
CAPTURE_NOT_ENDED: Final = (401, 901, 903, 904, 908)

Call = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Calls:
    """The entry points that Python calls, and that take the same arguments in both drivers."""

    stream_create: Call
    stream_destroy: Call
    stream_query: Call
    stream_is_capturing: Call
    stream_end_capture: Call
    event_destroy: Call
    allocate: Call
    free: Call
    allocate_host: Call
    free_host: Call
    memory_info: Call
    can_access_peer: Call
    enable_peer_access: Call
    module_get_function: Call
    module_get_global: Call
    module_unload: Call
    function_get_attribute: Call
    occupancy: Call
    graph_create: Call
    graph_add_empty_node: Call
    graph_instantiate: Call
    graph_destroy: Call
    graph_exec_destroy: Call


@contextmanager
def rollback() -> Iterator[list[Callable[[], object]]]:
    """Collect steps that give handles back, and run them only if the block raises."""
    steps: list[Callable[[], object]] = []
    try:
        yield steps
    except BaseException:
        for step in reversed(steps):
            with suppress(Error):
                step()
        raise


class _ThreadState(threading.local):
    #: Whether the thread is in relaxed capture mode for good.
    relaxed = False


class Driver(ABC):
    """One vendor's bindings. Any thread may use it."""

    #: The vendor's module.
    api: Any
    calls: Calls
    #: Wraps an integer as the bindings' stream type.
    stream_type: Callable[[int], Any]
    #: The handle of the stream that orders itself against all blocking streams.
    legacy_stream: int
    #: What `exchange_capture_mode` takes to lift a capture's restrictions.
    relaxed_mode: Any
    status_type: Callable[[int], Any]
    #: The entry points that C++ calls.
    table: Table

    def __init__(self) -> None:
        self.thread = _ThreadState()
        #: By device index, the streams that were lent and whose scheduler has closed. PyTorch
        #: records on a tensor's streams when it frees the tensor, however late, so they are only
        #: ever reused. Each keeps its context retained.
        self.lent_streams: defaultdict[int, deque[Any]] = defaultdict(deque)

    @abstractmethod
    def is_fatal(self, status: int, call: Call) -> bool:
        """Whether this status of this call means that the device runs nothing more."""

    @abstractmethod
    def describe(self, status: Any) -> str:
        """Return the driver's words for a status."""

    @abstractmethod
    def exchange_capture_mode(self, mode: Any) -> Any:
        """Set this thread's stream capture mode, and return the one it had."""

    def pointer_array(self, address: int) -> Any:
        """Return the address of a `void*[]` in the form that is cheapest to pass."""
        return address

    def dismiss(self, status: int) -> None:
        """Leave no trace on this thread of a status that has been dealt with."""
        return

    def call(self, call: Call, *args: Any) -> Any:
        """Return a call's result, or a tuple of several, or raise."""
        return self.attempt((), call, *args)

    def attempt(self, tolerated: tuple[int, ...], call: Call, *args: Any) -> Any:
        """Like `call`, but return `None` for the `tolerated` statuses."""
        try:
            result = call(*args)
        except (RuntimeError, ValueError) as error:
            # The bindings raise for an entry point or a status that they cannot find.
            raise DeviceError(
                f"{call.__name__} failed: {error}; the driver and its Python bindings may be "
                "too far apart in version"
            ) from error
        if not result[0]:
            return result[1] if len(result) == 2 else result[1:]
        if result[0] in tolerated:
            self.dismiss(result[0])
            return None
        raise self.error(result[0], call)

    def named_error(self, code: int, call: str) -> Error:
        """Return the error of a call that C++ made."""
        try:
            status = self.status_type(code)
        except ValueError:
            return DeviceError(f"{call} failed with status {code}, which its bindings do not know")
        return self.error(status, getattr(self.api, call))

    def error(self, status: Any, call: Call) -> Error:
        text = f"{self.describe(status)} ({status.name}, {int(status)})"
        self.dismiss(status)
        if self.is_fatal(status, call):
            return DeviceLostError(
                f"the device faulted: {text}, as reported by {call.__name__}; "
                "the driver recovers only in a new process"
            )
        kind = OutOfMemoryError if status == OUT_OF_MEMORY else DeviceError
        return kind(f"{call.__name__} failed: {text}")

    @contextmanager
    def relaxed(self) -> Iterator[None]:
        """Allow calls that would otherwise fail, and ruin, another thread's graph capture."""
        if self.thread.relaxed:
            yield
            return
        previous = self.exchange_capture_mode(self.relaxed_mode)
        try:
            yield
        finally:
            self.exchange_capture_mode(previous)
