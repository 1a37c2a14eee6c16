"""`check=True`: compares memory before and after a task with what the task declared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from .._backends.commands import HOST
from .._errors import HazardError
from .._plan.dag import TRANSFER
from .._plan.tracker import FENCE, OBSERVE, WRITES, Access, Tracker
from .batch import batch_node
from .node import Node, host_node
from .runtime import Runtime
from .views import View, host_view

#: Bytes watched past an array's end. Pool blocks get as many of padding.
GUARD: Final = 256

_BYTE: Final = np.dtype(np.uint8)
# Fresh memory may well hold the very zeros that a kernel writes by mistake.
_PATTERN: Final = b"\xa5\x5a\xc3\x3c"


class Operand(NamedTuple):
    view: View
    mode: int
    #: For messages, such as `argument 2`.
    label: str
    #: Whether it lies in a pool block.
    padded: bool = False


class _Watch(NamedTuple):
    view: View
    complaint: str


def checked(runtime: Runtime, node: Node, operands: Sequence[Operand]) -> Node:
    """Return a host job that stands in for a node, and runs it between two snapshots."""
    check = _Check(runtime, node, [operand for operand in operands if operand.view.nbytes])
    outer = host_node(node.name, check.run, runtime.overseers, node.accesses + check.observed)
    outer.nbytes, node.nbytes = node.nbytes, 0
    outer.pinned = node.pinned
    return outer


class _Check:
    def __init__(self, runtime: Runtime, node: Node, operands: Sequence[Operand]) -> None:
        self._runtime = runtime
        self._node = node
        self.observed: tuple[Access, ...] = ()
        self._borrowed: list[tuple[_Watch, bytes]] = []
        self._paddings: list[View] = []
        watches = []
        for view, mode, label, padded in operands:
            lent = isinstance(view.owner, np.ndarray)
            changed = f"the host changed {label} while the task had borrowed it"
            if lent and not runtime.engine.writers(view):
                self._borrowed.append((_Watch(view, changed), self._read(view)))
            if not mode & WRITES:
                wrote = f"wrote to {label}, which it declared read-only"
                watches.append(_Watch(view, f"{wrote}, or {changed}" if lent else wrote))
            if padded and view.contiguous:
                watches.append(_Watch(self._guard(view), f"wrote past the end of {label}"))
        written = [operand.view for operand in operands if operand.mode & WRITES]
        self._watches = [watch for watch in watches if not any(map(watch.view.overlaps, written))]

    def run(self) -> object:
        runtime, node = self._runtime, self._node
        if self._borrowed and node.quota is not runtime.functions:
            # The loan lasts until the device gets to the task, so look no sooner.
            self._run(batch_node(runtime.backend, "check", [], node.device, TRANSFER))
        self._compare(self._borrowed)
        for padding in self._paddings:
            self._run(runtime.copier.fill(padding, _PATTERN, "check", 0))
        before = [(watch, self._read(watch.view)) for watch in self._watches]
        value = self._run(node)
        self._compare(before)
        return value

    def _guard(self, view: View) -> View:
        stop, end = view.address + view.nbytes, view.tracker.whole.stop
        # Other tasks may rightly write the rest of a slice's parent, but not meanwhile.
        self.observed += view.at(stop, (min(GUARD, end - stop),), None, _BYTE).accesses(OBSERVE)
        if stop + GUARD > end:
            # Each task lays the pattern anew, so those that share the padding take turns.
            self._paddings.append(view.at(end, (GUARD // 4,), None, np.dtype(np.uint32)))
            self.observed += self._paddings[-1].accesses(FENCE)
        return view.at(stop, (GUARD,), None, _BYTE)

    def _compare(self, snapshots: Sequence[tuple[_Watch, bytes]]) -> None:
        for watch, before in snapshots:
            if self._read(watch.view) != before:
                raise HazardError(f"{self._node.name}: {watch.complaint}")

    def _read(self, view: View) -> bytes:
        if view.device == HOST:
            return view.raw().tobytes()
        copy = host_view(np.empty(view.shape, view.dtype), Tracker())
        self._run(self._runtime.copier.job([(copy, view)], "check"))
        return copy.raw().tobytes()

    def _run(self, node: Node) -> object:
        node.accesses = ()  # The job holds them.
        engine, lane = self._runtime.engine, node.pinned
        if lane is None:
            engine.submit(node)
            return engine.block(node)
        # It holds the node's place on the stream too. Later tasks there wait for the job.
        with engine.lock:
            last, lane.last_pinned = lane.last_pinned, None
            engine.submit(node)
            lane.last_pinned = last
        return engine.block(node)
