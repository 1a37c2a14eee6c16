"""Downloads of other libraries' arrays, which their owners may change as soon as the call ends."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import (
    TORCH,
    Array,
    Library,
    Placeholder,
    alias,
    is_foreign_device_array,
    library_of,
    located,
    view_of,
    view_of_host,
)
from .._containers import Spot
from .._engine import NO_WORKER, READ, Access, Future, Row, Step, Tracker, Work, host_step
from .._memory import View
from .._runtime import Runtime, Scope, Stream, current_caller
from .._torch import Loans, tensors

_Pair = tuple[NDArray[Any], View]


class Foreign(NamedTuple):
    """A tensor or a CuPy array, and the new array that is to hold it."""

    leaf: Any
    target: NDArray[Any]
    spot: Spot
    #: `None` if it is on the host.
    library: Library | None
    #: Where it is, if it is not.
    device: int
    view: View


def is_downloaded(leaf: object) -> bool:
    if tensors.is_tensor(leaf):
        return tensors.is_dense(leaf)
    return isinstance(leaf, Array | Placeholder) or is_foreign_device_array(leaf)


def foreign(
    runtime: Runtime, leaf: Any, spot: Spot, as_tensors: bool
) -> tuple[Any, Foreign] | None:
    """Return what a leaf becomes, if it needs a snapshot."""
    if tensors.is_on_host(leaf):
        library, device, view = None, 0, view_of_host(runtime, tensors.array_over(leaf, True))
    elif (library := library_of(leaf)) is not None:
        state, view = located(runtime, library, leaf)
        device = state.number
    elif as_tensors and tensors.is_tensor(leaf):
        raise TypeError(f"as_tensors: {spot} is not dense; pass its to_dense(), or its parts")
    else:
        return None
    if as_tensors:
        target = tensors.array_over(result := tensors.empty(view.shape, leaf, spot), True)
    else:
        dtype = tensors.dtype_of(leaf) if tensors.is_tensor(leaf) else leaf.dtype
        target = result = np.empty(view.shape, dtype)
    return result, Foreign(leaf, target, spot, library, device, view)


def source_of(
    runtime: Runtime, name: str, leaf: Any, spot: Spot
) -> tuple[View | None, tuple[Future, ...]]:
    """Return what there is to download of any other leaf, and the end of its producer's work."""
    if isinstance(leaf, np.ndarray):
        # On the CPU device it may be an export, which later tasks would change.
        view = view_of_host(runtime, leaf)
        return view if view.tracker.start else None, ()
    if not is_downloaded(leaf):
        return None, ()
    ready = None
    if not isinstance(leaf, Placeholder):
        leaf, ready = alias(runtime, leaf)
    return view_of(runtime, name, spot, leaf, READ), () if ready is None else (ready,)


def snapshot(one: Foreign, stream: Stream | None) -> list[_Pair]:
    """Copy it now, on a function's stream or the current one. Return what is left to download."""
    if one.library is None:
        source = tensors.array_over(tensors.resolved(one.leaf), True)
        np.copyto(one.target.view(source.dtype), source)
        return []
    copy = one.library.snapshot(one.leaf, stream and stream._for(one.library), one.target)
    if copy is None:
        return []
    address = one.library.locate(copy, True)[1]
    # The original may be another stream's to reuse, so it has to last too.
    owner = copy if stream is None else (copy, one.leaf)
    view = View(address, one.view.shape, None, one.view.dtype, one.device, Tracker(), owner)
    return [(one.target, view)]


def plan_snapshots(row: Row, scope: Scope, found: Sequence[Foreign]) -> list[_Pair] | None:
    """Take them now and return what is left, or if tasks may yet change them add steps for it."""
    runtime, accesses = scope.state.runtime, [one.view.access(READ) for one in found]
    lanes = runtime.lanes
    groups: dict[tuple[Library | None, int], list[Foreign]] = {}
    for one in found:
        groups.setdefault(
            (one.library, one.device if one.library else scope.state.number), []
        ).append(one)
    if (
        any(not future._finished for future in row.after)
        or (lanes and any(runtime.engine.streams.is_lane_busy(device) for _, device in groups))
        or not all(_is_settled(runtime, access) for access in accesses)
    ):
        pairs: list[_Pair] = []
        for left, ((library, device), group) in enumerate(groups.items(), 1 - len(groups)):
            row.add(_in_turn(runtime, row.name, library, device, group, pairs, is_last=not left))
        return None
    pairs = [pair for one in found for pair in snapshot(one, None)]
    for library, device in groups:
        if library is not None and (mark := runtime.external.follow(library, device)):
            row.after += (mark,)
            lanes[device].follow(mark)
    return pairs


def _is_settled(runtime: Runtime, access: Access) -> bool:
    for twin in (access, access.shadow()) if runtime.check else (access,):
        writers, failure = runtime.engine.blockers(twin)
        if failure is not None or not all(writer.external for writer in writers):
            return False
    return not runtime.mirrored.has(access)


def _in_turn(
    runtime: Runtime,
    name: str,
    library: Library | None,
    device: int,
    group: list[Foreign],
    pairs: list[_Pair],
    is_last: bool,
) -> Step:
    """Return a step that takes snapshots after the calls before it, and before any later one."""
    loans, stream = Loans(name), None
    for one in group:
        if tensors.is_tensor(one.leaf):
            loans.add(one.leaf, one.spot, may_write=False)

    def take(*_: int) -> None:
        with loans:
            pairs.extend(pair for one in group for pair in snapshot(one, stream))
        if is_last and pairs and (task := runtime.engine.running()) is not None:
            row = runtime.row(name)
            row.extend(runtime.copier.plan_downloads(pairs, name))
            runtime.engine.extend(task, row)

    if runtime.lanes:
        lane = runtime.lanes[device]
        lane.expose(loans)
        stream, turn = lane.current(library or TORCH), lane.callers.token(current_caller(), True)
        step = Step(Work.ENQUEUE, (turn,), function=take, device=device, lane=stream._native)
    else:
        step = host_step(take, runtime.overseers)
    step.accesses += tuple(one.view.access(READ) for one in group)
    step.after_completion, step.harmless = library is None, True
    return step


def failing(error: BaseException) -> Step:
    """An error that its own row held would be in a cycle that the collector cannot see."""
    return host_step(partial(_raise, [error]), NO_WORKER)


def _raise(errors: list[BaseException]) -> None:
    raise errors.pop()
