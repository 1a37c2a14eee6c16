"""The mirror that users hold."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final, NoReturn

import numpy as np

from .._arrays import Array, Placeholder
from .._engine import READ, Tracker
from .._errors import DeviceLostError
from .._memory import View
from .._runtime import DeviceState, Runtime, wait_for_all
from .window import Window

if TYPE_CHECKING:
    from .stage import Handle

#: An address that no memory has.
_NOWHERE: Final = 1 << 47


class Mirror(Placeholder):
    """A host array of any size, which the scheduler caches on its devices.

    It and its slices go wherever an `Array` does. Until `flush`, the host array may lag behind.
    """

    __slots__ = ("_handle", "_twin")

    def __init__(self, handle: Handle, twin: View) -> None:
        self._handle = handle
        self._twin = twin

    @property
    def shape(self) -> tuple[int, ...]:
        return self._twin.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._twin.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._twin.nbytes

    async def flush(self) -> None:
        """Bring these elements of the host array up to date with the tasks submitted so far.

        If one that was to write them has failed, and nobody has seen that, it is raised afterwards.
        """
        runtime, stage, backing = self._runtime, self._handle.stage, self._handle.backing
        engine, window = runtime.engine, Window(backing, self._twin) if self.nbytes else None
        runtime.refuse_capture("flush")
        runtime.refuse_function()
        ended = []
        if window is not None and engine.fault is None:
            with suppress(DeviceLostError):  # It is raised below, with what it has cost.
                ended.append(stage.flush(window, runtime.scope.priority))
        await wait_for_all(engine, ended)
        if (error := stage.error(backing, None if window is None else window.box)) is not None:
            raise error
        failure = None if window is None else engine.blockers(window.host.with_mode(READ))[1]
        if failure is not None and not failure.seen:
            raise engine.failures.see(failure)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional mirror has no length")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Mirror:
        return Mirror(self._handle, self._twin.index(key))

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

    @property
    def _runtime(self) -> Runtime:
        return self._handle.backing.runtime

    def _stand_in(self, state: DeviceState) -> Array:
        """Return an array like the one that a task would get, with no memory."""
        backing, twin = self._handle.backing, self._twin
        strides = twin.strides if twin.nbytes and not Window(backing, twin).is_dense else None
        view = View(_NOWHERE, twin.shape, strides, twin.dtype, state.number, Tracker())
        return Array(state, view, None, backing.readonly)
