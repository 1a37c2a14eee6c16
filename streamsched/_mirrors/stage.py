"""The mirrors' part of submitting, as one act: find memory, plan, fetch, submit, take note."""

from __future__ import annotations

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from .._arrays import Array, allocate, fields
from .._calls import copyable
from .._containers import replace
from .._engine import (
    FENCE,
    OVERWRITE,
    READ,
    READS,
    WRITES,
    Access,
    Future,
    Priority,
    RegionSet,
    Row,
    Step,
    Work,
)
from .._errors import Error
from .._memory import Allocation
from .._runtime import DeviceState, Planner, Runtime, Scope, Task
from .._torch import tensors
from .backing import Backing, Piece, losses
from .boxes import Box, common
from .mirror import Mirror
from .residence import Residence, is_packed_in, require_room
from .window import Window, is_settled, refuse_overlaps, unite

_REENTERED: Final = (
    "a finalizer or a signal handler needs a mirror, or its memory, in the middle of another call "
    "that uses one; submit it from outside"
)

_logger: Final = logging.getLogger("streamsched")
_opening: Final = threading.RLock()


def mirror(runtime: Runtime, host: Any) -> Mirror:
    """Check the argument of `Scheduler.mirror`, and return its mirror."""
    if not isinstance(host, np.ndarray):
        if not tensors.is_on_host(host):
            raise TypeError(
                f"mirror takes a NumPy array or a memory map, not {type(host).__name__}"
            )
        host = tensors.host_array(host, "mirror", "the array", written=True)
    view = copyable(runtime, "mirror", "the array", host, READ)
    if fields.runs_to_write(host) is not None:
        raise ValueError("mirror takes whole records, not a view of some of their fields")
    # Where several elements are the same bytes, a copy of one would not see a write to another.
    repeats = any(n > 1 and not step for n, step in zip(view.shape, view.strides, strict=True))
    crowded = view.nbytes > view.bounds[1] - view.bounds[0]
    with _opening:
        if not isinstance(stage := runtime.mirrors, Stage):
            stage = runtime.mirrors = Stage(runtime)
    backing = Backing(runtime, view, repeats or crowded or not np.asarray(host).flags.writeable)
    handle = Handle(stage, backing)
    runtime.wait_for_submits()
    return Mirror(handle, backing.twin)


def vet(row: Row, lent: Mapping[Mirror, Array]) -> None:
    """Refuse what `Stage.call` would, of a row that was planned with arrays that have no memory."""
    arrays = {
        Window(one._handle.backing, one._twin): array for one, array in lent.items() if one.nbytes
    }
    if arrays:
        state = next(iter(arrays.values()))._state
        require_room(arrays, state, row.name)
        refuse_overlaps(arrays, state.runtime.mirrored.met_by(row))
        caches = [array._view.access() for array in arrays.values()]
        row.stand_in(caches, [window.host for window in arrays])


class Handle:
    """Shared by a mirror and its slices. The array is cached for as long as this lives."""

    def __init__(self, stage: Stage, backing: Backing) -> None:
        self.stage, self.backing = stage, backing
        if backing.host.nbytes:
            runtime, place = backing.runtime, backing.host.access()
            retire = partial(_retire, weakref.ref(stage), weakref.ref(backing))
            weakref.finalize(self, runtime.janitor.put, retire).atexit = False
            backing.is_alias = runtime.mirrored.has(place)
            runtime.mirrored.add(backing, place)


class Stage:
    """A scheduler's mirrors. Any thread may use it, and its lock guards all of them."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock: Any = threading.RLock()
        self.kept_open = threading.RLock()
        self._residence = Residence(runtime)
        #: Whether a change is under way. If so on entry, an interrupt has cut the last one short.
        self._torn = False
        #: A row, and its blanks, which are dirty as soon as it is submitted.
        self._unnoted: tuple[Row, list[tuple[Piece, Box]]] | None = None
        #: Those that no mirror is left of, or all once closed, while they have something to report.
        self._leaving: dict[Backing, None] = {}
        self._closed = False
        for state in runtime.states:
            state.allocator.evict_until = partial(self._evict_until, state.number)

    def call(
        self,
        planner: Planner,
        arguments: tuple[Any, ...],
        scope: Scope,
        name: str,
        after: tuple[Future, ...],
        leaves: list[Any],
    ) -> Task[Any]:
        runtime = self._runtime
        with self._unheld_lock():
            residence = self._enter(scope.priority)
            if self._closed or runtime.engine.fault is not None:
                runtime.require_open()
            state, found, arrays = self._find(leaves, scope)
            windows = list(found.values())
            # Windows that were used since the last change are where they were, and are current.
            is_known = True
            for window in windows:
                is_known &= window.state is state
            try:
                for window in windows if is_known else ():
                    residence.held[window.piece] = None
                    residence.forecasts[state.number].use(window.piece)
                while True:
                    if not is_known:
                        require_room(windows, state, name)
                        with self._changing():
                            residence.lodge(windows, state)
                    caches, hosts = [], []
                    for key, window in found.items():
                        arrays[key] = window.array
                        caches.append(window.cache)
                        hosts.append(window.host)
                    # Only its plan tells how a task uses each, so their memory is found first.
                    row = runtime.row(name)
                    row.after, row.lent = after, list(arrays.values())
                    planner.plan(row, scope, replace(arguments, arrays))
                    named = runtime.mirrored.met_by(row)
                    modes = row.stand_in(caches, hosts)
                    if is_known and not named and not row.watched and is_settled(windows, modes):
                        return runtime.submit_past_mirrors(row, scope)
                    if not unite(windows, modes):
                        return self._submit(row, scope, windows, modes, named)
                    is_known = False
            finally:
                residence.held = {}
                if residence.coherence.losers and not self._torn and self._unnoted is None:
                    with self._changing():
                        residence.drop_empty()

    def submit(self, row: Row, scope: Scope) -> Task[Any]:
        with self._unheld_lock():
            residence = self._enter(scope.priority)
            with self._changing():
                self._settle(self._runtime.mirrored.met_by(row))
                residence.drop_empty()
            return self._runtime.submit_past_mirrors(row, scope)

    def keep(self, lease: Any, mirrors: list[Mirror]) -> list[Piece]:
        """Right after a call with these mirrors: evict none of them while `lease` lives."""
        with self._lock:
            self._residence.leases.add(lease)
            return [piece for one in mirrors for piece in one._handle.backing.pieces]

    def settle(self, access: Access, priority: int) -> None:
        if self._runtime.mirrored.has(access):
            with self._unheld_lock():
                self._enter(priority)
                with self._changing():
                    self._settle([access])

    def flush(self, window: Window, priority: int) -> Future:
        """Write back a slice, whichever mirror of it has the changes. Return the end of that."""
        with self._unheld_lock():
            residence = self._enter(priority)
            if self._closed:
                return self._runtime.ending.drained
            with self._changing():
                residence.coherence.settle(window.extent, writes=False)
            users = Step(Work.JOIN, (window.host.with_mode(FENCE),), after_completion=True)
            return self._runtime.engine.submit("flush", [users], (), priority)

    def error(self, backing: Backing, box: Box | None) -> BaseException | None:
        with self._lock:
            return backing.error(box)

    def close(self) -> list[Future]:
        with self.kept_open, self._lock:
            self._closed = True
            self._leaving |= dict.fromkeys(self._runtime.mirrored)
            self._salvage()
            transfers = [one for backing in self._leaving for one in backing.transfers]
            return [one.future for one in transfers if one.precious and not one.future._finished]

    def report_losses(self) -> None:
        engine = self._runtime.engine
        # Whoever has the lock by now is stuck, and nothing runs any more.
        is_locked = self._lock.acquire(timeout=1)
        try:
            for backing in {**dict.fromkeys(self._runtime.mirrored), **self._leaving}:
                if engine.fault is None:
                    if (error := backing.error(backing.box)) is not None:
                        engine.failures.report("a mirror's write-back", error)
                elif boxes := backing.lost(backing.box)[1]:
                    host = backing.host
                    _logger.error("%s It is %s%s.", losses(boxes), host.dtype, list(host.shape))
                self._runtime.mirrored.discard(backing)
                self._leaving.pop(backing, None)
        finally:
            if is_locked:
                self._lock.release()

    def retire(self, backing: Backing) -> None:
        """Write back an array that no mirror is left of, and let go of it once that has ended."""
        # Closing deals with a fault.
        with contextlib.suppress(Error), self._lock:
            residence = self._enter(Priority.NORMAL)
            if self._closed:
                return
            self._leaving[backing] = None
            with self._changing():
                for piece in backing.pieces:
                    residence.drop(piece, "flush")
            self._runtime.mirrored.discard(backing)
            backing.prune()
            if backing.transfers:
                again = partial(_retire, weakref.ref(self), weakref.ref(backing))
                later = partial(self._runtime.janitor.put, again)
                self._runtime.engine.when_finished(backing.transfers[0].future, later)
            elif not backing.failed:
                del self._leaving[backing]

    def _unheld_lock(self) -> Any:
        """Return the lock, for a plain `with`, which no interrupt can leave held."""
        if self._lock._is_owned():
            raise RuntimeError(_REENTERED)
        return self._lock

    def _enter(self, priority: int) -> Residence:
        if self._torn or self._unnoted is not None:
            self._salvage()
        self._residence.coherence.priority = priority
        return self._residence

    def _find(
        self, leaves: list[Any], scope: Scope
    ) -> tuple[DeviceState, dict[int, Window], dict[int, Array]]:
        """Return a task's device, and by their identities its mirrors' windows or empty arrays."""
        runtime, state, found, empty = self._runtime, None, {}, []
        for leaf in leaves:
            if type(leaf) is Mirror and (backing := leaf._handle.backing).runtime is runtime:
                if (twin := leaf._twin).nbytes:
                    known = backing.windows.get((twin.address, twin.shape, twin.strides))
                    found[id(leaf)] = known or Window(backing, twin)
                else:
                    empty.append(leaf)
            elif state is None and isinstance(leaf, Array) and leaf._state.runtime is runtime:
                state = leaf._state
        state = state or scope.state
        if not empty:
            return state, found, {}
        return state, found, {id(one): allocate(state, one.shape, one.dtype) for one in empty}

    def _submit(
        self, row: Row, scope: Scope, windows: list[Window], modes: list[int], named: list[Access]
    ) -> Task[Any]:
        """Submit the transfers that a row needs, and then the row."""
        refuse_overlaps(windows, named)
        coherence = self._residence.coherence
        uses = [(one, one.piece, mode) for one, mode in zip(windows, modes, strict=True)]
        blanks: list[tuple[Piece, Box]] = []
        with self._changing():
            self._settle(named)
            for window, _, mode in uses:
                # No part could be split at a strided slice's edges, so none may be a spoiled blank.
                renews = mode == OVERWRITE and not window.is_dense
                coherence.settle(
                    window.extent, bool(mode & WRITES), None if renews else window.backing
                )
            for window, piece, mode in sorted(uses, key=lambda use: _fills_box(use[0], use[2])):
                self._fetch(piece, window.box, _fills_box(window, mode))
            for window, piece, mode in uses:
                if mode & WRITES:
                    coherence.own(piece, window.box)
                    blanks += [(piece, box) for box in piece.missing.within(window.box)]
                if self._runtime.check:
                    row.guards.append(
                        coherence.digests.guard(row.name, window.backing.host_view(window.box))
                    )
        for piece, box in blanks:
            row.touch_ends(piece.view(box).access(OVERWRITE))
        try:
            self._unnoted = row, blanks
            return self._runtime.submit_past_mirrors(row, scope)
        finally:
            self._torn = True
            self._note_blanks()
            for window, _, mode in uses if row.submitted else ():
                if window.wanted == window.box:
                    window.is_owned = bool(mode & WRITES)
                    window.backing.windows[window.key] = window
            self._torn = False

    def _fetch(self, piece: Piece, box: Box, overwritten: bool) -> None:
        coherence = self._residence.coherence
        for source in coherence.fetch(piece, box, overwritten):
            # Left in place, many small pieces would each be visited for every use of the large one.
            if (
                not overwritten
                and source not in self._residence.held
                and source.array._state is piece.array._state
                and common(source.box, box) == source.box
                and (source.dirty.all or is_packed_in(piece, source.box))
            ):
                coherence.absorb(piece, source)

    def _settle(self, named: Sequence[Access]) -> None:
        """Prepare for a task that names mirrored memory itself."""
        coherence = self._residence.coherence
        for access in named:
            if access.mode & (READS | WRITES):
                coherence.settle(access, access.writes)
            if access.writes:
                coherence.digests.forget(access)

    def _note_blanks(self) -> None:
        if self._unnoted is not None:
            row, blanks = self._unnoted
            for piece, box in blanks if row.submitted else ():
                self._residence.coherence.mark_dirty(piece, piece.missing, box)
            self._unnoted = None

    def _salvage(self) -> None:
        """Write back all that is dirty, and start again with empty devices. It can be repeated."""
        self._torn = True
        self._note_blanks()
        coherence = self._residence.coherence
        for piece in coherence.pieces:
            for part in piece.dirty.all:
                try:
                    coherence.write_back(piece, part.box, "flush")
                except Error:
                    piece.backing.stranded.append(part.box)
        for piece in coherence.pieces:
            backing, piece.allocation = piece.backing, None
            backing.pieces, backing.windows, backing.resident = RegionSet(), {}, 0
        self._residence = Residence(self._runtime)
        self._torn = False

    def _evict_until(
        self, device: int, search: Callable[[], Allocation | None]
    ) -> Allocation | None:
        """For an allocator that is out of room, which may be a planner's."""
        if self._lock._is_owned() and (self._torn or self._unnoted is not None):
            raise RuntimeError(_REENTERED)
        with self._lock:
            residence = self._enter(self._residence.coherence.priority)
            while (found := search()) is None:
                with self._changing():
                    is_evicted = residence.evict(device)
                if not is_evicted:
                    break
            return found

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        self._torn = True
        yield
        self._torn = False


def _fills_box(window: Window, mode: int) -> bool:
    return mode == OVERWRITE and window.is_dense


def _retire(reference: weakref.ref[Stage], of: weakref.ref[Backing]) -> None:
    if (stage := reference()) is not None and (backing := of()) is not None:
        stage.retire(backing)
