"""Uploads an array that a source has only lent, and may refill for its next batch."""

from __future__ import annotations

from .._engine import READ, Future
from .._memory import MAX_SLOT, View, paced
from .._runtime import Scope


def upload_lent(scope: Scope, target: View, source: View) -> list[Future]:
    """Return the futures that read the source. They end before the upload does, if they can."""
    runtime = scope.state.runtime
    copier, engine = runtime.copier, runtime.engine
    if runtime.mirrors is not None and source.nbytes:
        runtime.mirrors.settle(source.access(READ), scope.priority)
    readers: list[Future] = []
    if source.nbytes > MAX_SLOT and source.contiguous and copier.mover.is_direct(source):
        # Only the end goes through a slot. It is on its way while the next batch is pulled.
        target, source = _flat(target), _flat(source)
        cut = -(-max(source.nbytes - MAX_SLOT, source.nbytes * 3 // 4) // source.dtype.itemsize)
        head = target.index(slice(cut)), source.index(slice(cut))
        steps = paced(copier.plan_copy([head], "upload", 0), scope.priority)
        readers.append(engine.submit("upload", steps, (), scope.priority))
        target, source = target.index(slice(cut, None)), source.index(slice(cut, None))
    if halves := copier.through_slot(target, source):
        readers.append(engine.submit("upload", halves[:1], (), scope.priority))
        runtime.submit_steps(scope, "upload", halves[1:], tuple(readers))
        return readers
    steps = copier.plan_copy([(target, source)], "upload", scope.state.number)
    return [runtime.submit_steps(scope, "upload", steps, tuple(readers))]


def _flat(view: View) -> View:
    return view.at(view.address, (view.nbytes // view.dtype.itemsize,))
