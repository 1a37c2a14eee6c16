"""Where the calls of a library's functions take turns."""

from __future__ import annotations

import weakref
from typing import Any

from .._engine import FENCE, Future, Tracker
from .._torch import Loans
from .external import External
from .stream import Stream


class Lane:
    """One for each device. Any thread may use it, and step.h has the engine's part.

    A model's state lies where no scheduler can see it, so its calls keep their order. Each runs on
    the stream that was current when it was submitted, so the library's allocator sees no other.
    """

    def __init__(self, external: External, device: int, default: Stream) -> None:
        self._external, self._device = external, device
        self.default = self._last = default
        self.is_on_gpu = default.handle is not None
        #: Has a token for each async task or thread, whose calls no priority can reorder.
        self.callers = Tracker()
        #: Those of the downloads that wait their turn, whose tensors earlier calls may change.
        self.exposed: dict[weakref.ref[Loans], None] = {}

    def current(self, library: Any) -> Stream:
        """Return the lane as it would be on this thread's stream."""
        default, last = self.default, self._last
        if not self.is_on_gpu or not (handle := library.current_handle(default._device.index)):
            return default
        native = self._external.stream(handle, self._device)  # It refuses a capture.
        if last.handle != handle or library not in last._theirs:
            last = Stream(default.id, default.device, default.kind, handle, native)
            last._theirs[library] = library.current_stream(default.device.index)
            self._last = last
        return last

    def expose(self, loans: Loans) -> None:
        self.exposed[weakref.ref(loans, self.exposed.pop)] = None

    def look(self) -> None:
        """Before a call: what has changed so far was changed by someone else."""
        for reference in list(self.exposed):
            if (loans := reference()) is not None:
                loans.look()

    def forgive(self) -> None:
        for reference in list(self.exposed):
            if (loans := reference()) is not None:
                loans.forgive()

    def follow(self, future: Future) -> None:
        """Make all later calls follow a future."""
        self._external.engine.fence(self.callers.whole(FENCE), [future])
