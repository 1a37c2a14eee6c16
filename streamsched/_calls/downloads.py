"""Downloads of other libraries' arrays, and of a result that is not there yet."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import (
    Array,
    Placeholder,
    alias,
    is_foreign_device_array,
    tensors,
    view_of,
    view_of_host,
)
from .._backends import HOST
from .._containers import Spot
from .._engine import OBSERVE, READ, Future, Step, Tracker, host_step
from .._errors import DependencyError
from .._memory import View, copy_on_host, host_view
from .._runtime import Runtime

if TYPE_CHECKING:
    from .native import Downloads


def is_downloaded(leaf: object) -> bool:
    if tensors.is_tensor(leaf):
        return tensors.is_dense(leaf)
    return isinstance(leaf, Array | Placeholder) or is_foreign_device_array(leaf)


def source_of(
    runtime: Runtime, name: str, leaf: Any, spot: Spot
) -> tuple[View | None, tuple[Future, ...]]:
    """Return what there is to download of a leaf, and the end of the work queued on that."""
    if isinstance(leaf, np.ndarray):
        # On the CPU device it may be an export, which later tasks would change.
        view = view_of_host(runtime, leaf)
        return view if view.tracker.start else None, ()
    if not is_downloaded(leaf):
        return None, ()
    ready = None
    if not isinstance(leaf, Placeholder) and not tensors.is_on_host(leaf):
        try:
            leaf, ready = alias(
                runtime, tensors.resolved(leaf) if tensors.is_tensor(leaf) else leaf
            )
        except (TypeError, ValueError, BufferError) as error:
            error.add_note(f"That is {spot}, in {name}.")
            raise
    return view_of(runtime, name, spot, leaf, READ), () if ready is None else (ready,)


def deferred(runtime: Runtime, task: Future, name: str, find: type[Downloads]) -> Step:
    """The result may be a view of any of the function's arrays, so their later writers wait."""
    found = () if task._payload is None else task._payload.accesses()
    accesses = tuple(access.with_mode(OBSERVE) for access in found)
    return host_step(partial(_download, runtime, task, name, find), runtime.overseers, accesses)


def _download(runtime: Runtime, task: Future, name: str, find: type[Downloads]) -> Any:
    engine = runtime.engine
    found = find(runtime, name, engine.block(task), "the result")
    pairs = [pair for pair in found.pairs if pair[1].nbytes]
    for _, source in pairs:
        if (failure := engine.blockers(source.access(READ))[1]) is not None:
            spoiled = f"{name} did not run: {failure.name} did not write what it reads"
            raise DependencyError(spoiled) from engine.failures.see(failure)
    for result, source in pairs:
        if source.device == HOST:
            copy_on_host(host_view(result, Tracker()), source)
    if steps := runtime.copier.plan_downloads(
        [one for one in pairs if one[1].device != HOST], name
    ):
        for step in steps:  # This job holds their place, and later tasks are waiting for it.
            step.accesses = ()
        steps[0].keep = steps[0].keep, found
        engine.block(engine.submit(name, steps, found.producers))
    return found.result
