"""What a scheduler's tasks, arrays and kernels share."""

from __future__ import annotations

import reprlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._backends import Device, name_of_device
from .._engine import PRIORITIES, Tracker, host_step
from .._errors import DeviceLostError
from .admission import Admission, Collector, DeviceState, Scope
from .capacity import Keepers
from .runtime import Runtime
from .semaphore import Semaphore
from .stream import Stream, device_index_of, handle_of
from .task import Task
from .waiting import wait

T = TypeVar("T")


class Context(Admission):
    def __init__(self, runtime: Runtime, max_pending: int, check: bool, fallback: bool) -> None:
        backend = runtime.backend
        self.runtime = runtime
        self.host_fallback = fallback
        self.keepers = Keepers()
        #: Lets those who wait for capacity through one at a time.
        self.turnstile = Semaphore(runtime.engine, 1)
        self.states = [
            DeviceState(self, number, device, runtime.allocators[number])
            for number, device in enumerate(backend.devices)
        ]
        self.streams = [
            Stream(id, backend.devices[device], role, backend.stream_handle(stream))
            for id, (device, role, stream) in enumerate(runtime.streams)
        ]
        #: Whether high priority has been asked for, and so has its streams.
        self.is_prioritised = False
        #: For `check=True`: what orders the verdicts of the tasks that name each stream.
        self.verdicts_on = [Tracker() for _ in self.streams]
        super().__init__(runtime.engine, self.states[0], max_pending, check, Task)
        # Nobody can close it any more, so it closes itself once its tasks end.
        weakref.finalize(self, runtime.close).atexit = False

    def scope_on(self, place: object) -> Scope:
        scope = self.scope
        if place is None:
            return scope
        if isinstance(place, Stream):
            if place not in self.streams:
                raise ValueError(f"{place!r} belongs to another scheduler")
            return scope.on(self.states[self.runtime.streams[place.id].device], place.id)
        place = name_of_device(place)
        if not isinstance(place, Device | str):
            raise TypeError(
                f"on takes a device, its name or one of sched.streams, not {type(place).__name__}"
            )
        for state in self.states:
            if str(state.device) in (str(place), f"{place}:0"):
                return scope.on(state)
        raise ValueError(f"{place} is not among this scheduler's devices: {self.device_names}")

    def scope_at(self, level: object) -> Scope:
        if not isinstance(level, str) or level not in PRIORITIES:
            kind = ValueError if isinstance(level, str) else TypeError
            raise kind(f'a priority is "high", "normal" or "low", not {reprlib.repr(level)}')
        if level == "high" and not self.is_prioritised:
            for number in self.runtime.urgent:
                self.engine.set_urgent(number)
                self.streams[number]._kind = "priority"
            self.is_prioritised = True
        return self.scope.at_priority(PRIORITIES.index(level))

    @property
    def device_names(self) -> str:
        return ", ".join(str(state.device) for state in self.states)

    def devices_of(self, stream: Any, presumed: int) -> list[int]:
        """Return the devices that another library's stream may be on.

        A bare default handle is taken for both `presumed` and the device that the caller has
        selected, which may order more work but never less.
        """
        device = self.runtime.external.device_of(handle_of(stream))
        if device is not None:
            return [device]
        index = device_index_of(stream)
        if index is None:
            scope = self.scope
            selected = scope.state.number if scope.chosen else self.runtime.backend.current_device()
            return [presumed] if selected is None or selected == presumed else [presumed, selected]
        found = [state.number for state in self.states if state.device.index == index]
        if not found:
            raise ValueError(
                f"the stream is on device {index}, and this scheduler has only {self.device_names}"
            )
        return found

    @contextmanager
    def entered(self, scope: Scope) -> Iterator[None]:
        token = self.scopes.set(scope)
        try:
            yield
        finally:
            self.scopes.reset(token)

    @contextmanager
    def collecting(self, children: bool = False) -> Iterator[Collector]:
        """Collect the caller's submissions. An exception withdraws those not yet issued."""
        self.refuse_capture("group")
        collector = Collector(children)
        try:
            with self.entered(self.scope.in_group(collector)):
                yield collector
        except BaseException:
            self.engine.cancel(collector.futures())
            raise
        finally:
            collector.close()

    async def run_chore(self, name: str, chore: Callable[[], T]) -> T:
        """Run something of our own that may block, on a worker. It is no task of the user's."""
        self.require_usable()
        future = self.engine.submit(name, [host_step(chore, self.runtime.chores)])
        try:
            result: T = await wait(self.engine, future, True)
        except DeviceLostError as error:
            raise self.engine.lost(error) from error.__cause__
        return result
