"""Uploads an array that a source has only lent, and may refill for its next batch."""

from __future__ import annotations

import itertools
from typing import Final

from .._engine import READ, Future
from .._memory import MAX_SLOT, View, paced
from .._runtime import Scope

#: Staging so much on the spot takes less time than handing it to a worker.
SMALL: Final = 512 << 10
#: The share of a large pinned array that is staged, in two slots.
_TAIL: Final = 0.3


def upload_lent(scope: Scope, target: View, source: View) -> list[Future]:
    """Return the futures that read the source. They end before the upload does, if they can."""
    runtime = scope.state.runtime
    copier, engine = runtime.copier, runtime.engine
    if runtime.mirrors is not None and source.nbytes:
        runtime.mirrors.settle(source.access(READ), scope.priority)
    if not (source.nbytes > MAX_SLOT and source.contiguous and copier.mover.is_direct(source)):
        return _through_slots(scope, [(target, source)], [])
    # Only the end goes through slots. It is on its way while the next batch is pulled.
    target, source = _flat(target), _flat(source)
    (length,) = source.shape
    piece = min(int(length * _TAIL / 2), MAX_SLOT // source.dtype.itemsize)
    cuts = itertools.pairwise([0, length - 2 * piece, length - piece, length])
    head, *tail = [(target.index(slice(*cut)), source.index(slice(*cut))) for cut in cuts]
    steps = paced(copier.plan_copy([head], "upload", 0), scope.priority)
    return _through_slots(scope, tail, [engine.submit("upload", steps, (), scope.priority)])


def _through_slots(
    scope: Scope, pairs: list[tuple[View, View]], first: list[Future]
) -> list[Future]:
    runtime, readers = scope.state.runtime, list(first)
    for target, source in pairs:
        if halves := runtime.copier.through_slot(target, source):
            readers.append(runtime.engine.submit("upload", halves[:1], (), scope.priority))
            runtime.submit_steps(scope, "upload", halves[1:], (*first, readers[-1]))
        else:
            steps = runtime.copier.plan_copy([(target, source)], "upload", scope.state.number)
            readers.append(runtime.submit_steps(scope, "upload", steps, tuple(first)))
    return readers


def _flat(view: View) -> View:
    return view.at(view.address, (view.nbytes // view.dtype.itemsize,))
