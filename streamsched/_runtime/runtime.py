"""An open scheduler: what its tasks, arrays and kernels share."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from .._backends import GPU_BACKENDS, HOST, Backend
from .._engine import Engine, Future, SerialWorker, Step, Tracker, host_step
from .._errors import DeviceLostError
from .._memory import AddressBook, CachingAllocator, Copier
from .bridges import Bridges, OwnStream
from .capacity import Capacity
from .diagnosis import StallWatch
from .ending import Ending
from .external import External
from .lane import Lane
from .lull import lull
from .native import DeviceState, RuntimeBase, Scope, wait
from .stages import Checks
from .stream import Stream, device_index_of, handle_of
from .task import Task

T = TypeVar("T")

_MAX_SPARE_STREAMS: Final = 2
_SCRATCH: Final = 512 << 20
#: DLPack's name for memory that the host can reach.
_ON_HOST: Final = 1

_Owned = dict[object, tuple[int, Callable[[], None]]]


class _Identity(weakref.ref[object]):
    """Unequal to another reference to the same owner."""

    __eq__, __hash__ = object.__eq__, object.__hash__


class Options(NamedTuple):
    """As `Scheduler` describes them, checked."""

    streams: int | None
    limits: Sequence[int | None]
    max_pending: int
    close_timeout: float
    stall_warning: float
    host_fallback: bool
    check: bool


class Runtime(RuntimeBase):
    """Any thread may use it; opening it may block.

    None of its threads holds it, so it is collected with the user's last object, and then ends.
    """

    def __init__(self, backend: Backend, options: Options, add_checks: Checks) -> None:
        engine = Engine(backend)
        self.backend, self.options, self.add_checks = backend, options, add_checks
        backend.is_checked = options.check
        if backend.devices[0].backend in GPU_BACKENDS:
            backend.lull = partial(lull, backend.devices)
        #: For clean-ups that may wait for the device.
        self.janitor = SerialWorker(partial(engine.failures.report, "a clean-up"))
        self.stalls = StallWatch(engine, options.stall_warning)
        pool = partial(CachingAllocator, engine, self.janitor)
        self.states = [
            DeviceState(self, number, device, pool(number, options.limits[number]))
            for number, device in enumerate(backend.devices)
        ]
        self.pinned = pool(HOST, None)
        #: For the snapshots of `check=True`, which are no memory of the user's.
        self.scratch = [pool(state.number, _SCRATCH) for state in self.states]
        self.pools = (*[state.allocator for state in self.states], self.pinned, *self.scratch)
        self.address_tracker = Tracker()
        self.objects = Tracker()
        self.addresses = AddressBook(self.address_tracker)
        self.own_addresses = self.addresses.own if backend.dlpack_type == _ON_HOST else None
        self.external = External(engine)
        self.exported = self.external.exported
        #: In the order of their numbers: as the back end has them, and as users see them. The
        #: lanes come last, and only in the second.
        self.own_streams: list[OwnStream] = []
        self.streams: list[Stream] = []
        self.lanes: list[Lane] = []
        #: The numbers of those with the driver's high priority, until that has been asked for.
        self.unused_urgent: list[int] = []
        self.bridges = Bridges(engine, self.own_streams)
        #: The streams that graphs share, by their set, their device and their place in it.
        self.graph_streams: dict[tuple[int, int, int], Any] = {}
        self.capacity = Capacity(engine)
        self.functions = engine.threads.add_limiter(64, traced=True)
        #: Jobs that mostly wait for other steps, and so must not take those steps' workers.
        self.overseers = engine.threads.add_limiter(64)
        self.chores = engine.threads.add_limiter(8)
        #: What has to be kept until closing, and what has to be given back at the latest then.
        self.parked: list[object] = []
        self.owned: _Owned = {}
        #: Each submits more as its earlier tasks end, so closing has it `finish` first.
        self.batchers: weakref.WeakSet[Any] = weakref.WeakSet()
        super().__init__(engine, self.states[0], options.max_pending, options.check, Task)
        self.ending = Ending(self, engine)
        try:
            self._open()
        except BaseException:
            self.ending.undo_opening(self)
            raise

    @property
    def device_names(self) -> str:
        return ", ".join(str(state.device) for state in self.states)

    def devices_of(self, stream: Any, presumed: int) -> list[int]:
        """Return the devices that another library's stream may be on.

        A bare default handle is taken for both `presumed` and the device that the caller has
        selected, which may order more work but never less.
        """
        device = self.external.device_of(handle_of(stream))
        if device is not None:
            return [device]
        index = device_index_of(stream)
        if index is None:
            scope = self.scope
            selected = scope.state.number if scope.chosen else self.backend.current_device()
            return [presumed] if selected is None or selected == presumed else [presumed, selected]
        found = [state.number for state in self.states if state.device.index == index]
        if not found:
            raise ValueError(
                f"the stream is on device {index}, and this scheduler has only {self.device_names}"
            )
        return found

    def own(self, owner: object, device: int, release: Callable[[], None]) -> None:
        """Give something of a device's back, off the loop, once `owner` is gone or on closing."""
        janitor, disown = self.janitor, partial(_disown, self.engine, self.owned)
        reference = _Identity(owner, lambda gone: janitor.put(partial(disown, gone)))
        self.owned[reference] = device, release

    def submit_steps(
        self, scope: Scope, name: str, steps: Sequence[Step], after: tuple[Future, ...] = ()
    ) -> Task[Any]:
        row = self.row(name)
        row.after = after
        row.extend(steps)
        return self.submit(row, scope)

    def collect(self) -> None:
        for pool in self.pools:
            pool.collect()

    async def run_chore(self, name: str, chore: Callable[[], T]) -> T:
        """Run something of our own that may block, on a worker. It is no task of the user's."""
        self.require_usable()
        future = self.engine.submit(name, [host_step(chore, self.chores)])
        try:
            result: T = await wait(self.engine, future, True)
        except DeviceLostError as error:
            raise self.engine.lose(error) from error.__cause__
        return result

    def _open(self) -> None:
        backend = self.backend
        self.ending.start()
        self.janitor.put(self.engine.threads.adopt)
        self.janitor.start("janitor")
        if self.options.stall_warning < math.inf:
            self.stalls.start()
        # Streams beyond the hardware's queues would share one, and could stall each other. So the
        # urgent one serves as a spare, if there is room for any, until it is wanted.
        compute = self.options.streams or backend.default_streams
        spare = min(backend.hardware_queues - compute - 2, _MAX_SPARE_STREAMS)
        for state in self.states:
            for role in ["compute"] * compute + ["upload", "download"] + ["copy"] * (spare - 1):
                self._open_stream(state, role, backend.create_stream)
            if spare > 0:
                self._open_urgent(state, "copy")
        for state in self.states if spare <= 0 else ():
            self._open_urgent(state, "priority")
        if backend.lends_streams:
            self.lanes += map(self._open_lane, self.states)
        #: For `check=True`: what orders the verdicts of the tasks that name each stream.
        self.verdicts_on = [Tracker() for _ in self.streams]
        self.copier = Copier(self.pinned, [state.allocator for state in self.states])

    def _open_urgent(self, state: DeviceState, role: str) -> None:
        self.unused_urgent.append(self._open_stream(state, role, self.backend.create_urgent_stream))

    def _open_stream(self, state: DeviceState, role: str, create: Callable[[int], Any]) -> int:
        with self.engine.bound(state.number):
            self.own_streams.append(own := OwnStream(state.number, role, create(state.number)))
            number = self.engine.streams.add(*own)
        handle = self.backend.stream_handle(own.stream)
        self.streams.append(Stream(number, state.device, role, handle, own.stream))
        return number

    def _open_lane(self, state: DeviceState) -> Lane:
        backend, handle = self.backend, None
        with self.engine.bound(state.number):
            if state.device.backend in GPU_BACKENDS:
                native = backend.foreign_stream(state.number, 0)
                handle = backend.stream_handle(native)
            else:
                native = backend.create_stream(state.number)
                self.owned[native] = state.number, partial(backend.destroy_stream, native)
            number = self.engine.streams.add(state.number, "ordered", native)
        self.streams.append(Stream(number, state.device, "ordered", handle, native))
        return Lane(self.external, state.number, self.streams[-1])


def _disown(engine: Engine, owned: _Owned, reference: object) -> None:
    # After a fault, owners go while their work may still run.
    if engine.fault is None and reference in owned:
        device, release = owned.pop(reference)
        with engine.backend.bound_to_release(device):
            release()
