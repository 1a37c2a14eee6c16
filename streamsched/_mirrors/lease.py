"""Lends mirrors' device memory to work that is no task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arrays import Array
from .._calls import submit_call
from .._engine import FENCE, Future, Row, Step, Work
from .._runtime import Planner, Scope
from .backing import Piece
from .mirror import Mirror


class Lease(Planner):
    """Its mirrors stay where they are until it ends, or a call with any mirror raises.

    Only its maker may use their scheduler meanwhile, from one thread at a time.
    """

    def __init__(
        self, scope: Scope, name: str, mirrors: Sequence[Mirror], modes: Sequence[int]
    ) -> None:
        self._engine, self._modes = scope.state.runtime.engine, modes
        self.pieces: list[Piece] = []
        self.arrays: list[Array] = []
        #: It is issued once they are on their way, and ends once they are there.
        self.arrival = submit_call(self, tuple(mirrors), scope, name, ())
        self.pieces = mirrors[0]._handle.stage.keep(self, list(mirrors))
        self._blocks = [piece.allocation for piece in self.pieces]

    def plan(self, row: Row, scope: Scope, arguments: tuple[Any, ...]) -> None:
        self.arrays = list(arguments)
        uses = zip(self.arrays, self._modes, strict=True)
        row.add(Step(Work.JOIN, tuple([array._view.access(mode) for array, mode in uses])))

    def end(self, work: Future | None) -> None:
        """Their memory is read back or reused only after `work`."""
        if work is not None:
            for array in self.arrays:
                self._engine.fence(array._view.access(FENCE), [work])
        self.pieces, self.arrays, self._blocks = [], [], []
