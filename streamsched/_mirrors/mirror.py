"""The mirror that users hold."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final, NoReturn

import numpy as np

from .._arrays import Placeholder
from .._engine import FENCE, READ, Step, Work
from .._errors import DeviceLostError
from .._memory import View
from .._runtime import Context, wait_for_all
from .boxes import Box, as_text, common
from .coherence import Backing
from .residence import Residence
from .window import Window

_RANGES_SHOWN: Final = 20
_opening: Final = threading.Lock()


class _Handle:
    """Shared by a mirror and its slices."""


class Mirror(Placeholder):
    """A host array of any size, which the scheduler caches on its devices.

    It and its slices go wherever an `Array` does. Until `flush`, the host array may lag behind.
    """

    __slots__ = ("_handle", "_window")

    def __init__(self, window: Window, handle: _Handle) -> None:
        self._window = window
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        return self._window.host.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._window.host.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._window.host.nbytes

    async def flush(self) -> None:
        """Bring these elements of the host array up to date with the tasks submitted so far.

        If one that was to write them has failed, and nobody has seen that, it is raised afterwards.
        """
        window = self._window
        backing, context = window.backing, window.backing.context
        engine, box = context.engine, window.box if self.nbytes else None
        context.refuse_capture("flush")
        context.refuse_function()
        ended = []
        if box is not None and engine.fault is None and not context.closed:
            users = Step(Work.JOIN, window.host.accesses(FENCE), after_completion=True)
            with suppress(DeviceLostError):  # It is raised below, with what it has cost.
                context.mirrors.flush(backing, box, window.host, context.scope.priority)
                ended.append(engine.submit("flush", [users], (), context.scope.priority))
        await wait_for_all(engine, ended)
        with context.mirrors.lock:
            raise_losses(backing, box)
        for access in window.host.accesses(READ):
            failure = engine.blockers(access)[1]
            if failure is not None and not failure.seen:
                raise engine.seen(failure)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional mirror has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Mirror:
        return Mirror(self._window.index(key), self._handle)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("a mirror cannot be assigned to; use sched.fill or sched.copy")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a mirror cannot be read directly; await its flush(), then use the host's")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a mirror cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<Mirror {self.dtype}{list(self.shape)}>"

    def _refusal(self, label: object) -> Exception:
        return ValueError(f"{label} is a mirror, which only the tasks of its own scheduler take")


def mirror(context: Context, host: View, readonly: bool) -> Mirror:
    with _opening:
        context.mirrors = context.mirrors or Residence(context)
    backing, handle = Backing(context, host, readonly), _Handle()
    context.mirrors.add(backing, handle)
    return Mirror(Window(backing, host), handle)


def raise_losses(backing: Backing, box: Box | None) -> None:
    """Raise if changes to a box will never reach the host. A failed transfer is raised once."""
    engine = backing.context.engine
    backing.prune()
    ended = [one for one in backing.transfers if one.future._at_fault]
    failed = [one for one in (*backing.failed, *ended) if _meets(one.box, box)]
    lost = [one.box for one in failed if one.precious]
    if engine.fault is not None:
        parts = () if box is None else backing.parts.overlapping(box)
        lost += [part.box for part in parts if part.dirty]
        error = engine.seen(engine.fault)
        if not isinstance(error, DeviceLostError):
            raise error
        raise DeviceLostError(f"{error}\n{_losses(lost)}") from error
    if failed:
        backing.acknowledge(failed)
        refusal = engine.error(failed[0].future)
        assert refusal is not None
        refusal.add_note(_losses(lost))
        raise refusal


def _losses(boxes: Sequence[Box]) -> str:
    ranges = [as_text(box) for box in sorted(set(boxes))]
    if not ranges:
        return "No change to the mirror was lost."
    more = f" and {len(ranges) - _RANGES_SHOWN:,} more" * (len(ranges) > _RANGES_SHOWN)
    return f"The mirror's changes to {', '.join(ranges[:_RANGES_SHOWN])}{more} were lost."


def _meets(one: Box, other: Box | None) -> bool:
    return other is not None and common(one, other) is not None
