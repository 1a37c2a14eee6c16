"""How a module's kernels use its globals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np

from .._arrays import Operand
from .._backends import Global, Library
from .._compile import demangle
from .._engine import FENCE, INCIDENTAL, READ, UPDATE, Access, Tracker
from .._memory import View
from .._ptx import closure

_BYTE: Final = np.dtype(np.uint8)
_POINTER_SIZE: Final = 8


@dataclass
class Uses:
    """One kernel's. The lists are changed in place."""

    accesses: list[Access]
    #: Those that a check can look at.
    operands: list[Operand]


class _Variable:
    def __init__(self, described: Global) -> None:
        self.place, self.constant = described.place, described.constant
        self.tracker = Tracker(*self.place or ())
        #: What `Module.symbol` has been told, if anything.
        self.mutable: bool | None = None

    @property
    def mode(self) -> int:
        if self.mutable:
            return UPDATE
        return READ if self.constant or self.mutable is False else UPDATE | INCIDENTAL


class Globals:
    """Those of one device. Only the submitting thread changes it."""

    def __init__(self, library: Library, device: int) -> None:
        self._device = device
        self._variables = {one.symbol: _Variable(one) for one in library.globals}
        self._reach = _reach(library)
        # Any kernel may write those. Nothing could mend them, so they order and never spoil.
        self._hidden = [Tracker().whole(FENCE)] if library.hides_globals else []
        self.uses = {name: Uses([], []) for name in library.functions}
        self._update()

    def declare(
        self, name: str, place: tuple[int, int], mutable: bool | None
    ) -> tuple[Tracker, Access | None]:
        """Return a global's tracker, and an access if kernels have just gained that."""
        variable = next((one for one in self._variables.values() if one.place == place), None)
        is_new = variable is None  # A compressed image has not told of it.
        if variable is None:
            variable = self._variables[name] = _Variable(Global(name, place, False))
        before = variable.mutable
        if mutable is not None and not before:
            variable.mutable = bool(mutable)
        if is_new or variable.mutable != before:
            self._update()
        gained = is_new or (variable.mutable and not before)
        return variable.tracker, variable.tracker.whole(variable.mode) if gained else None

    def _update(self) -> None:
        accesses, operands = {}, {}
        for symbol, variable in self._variables.items():
            accesses[symbol] = variable.tracker.whole(variable.mode)
            if variable.place is not None and not variable.constant:
                address, size = variable.place
                view = View(address, (size,), None, _BYTE, self._device, variable.tracker, variable)
                operands[symbol] = Operand(view, variable.mode, f"the global {demangle(symbol)}")
        everywhere = {symbol for symbol, variable in self._variables.items() if variable.mutable}
        for name, uses in self.uses.items():
            reach = self._reach[name]
            symbols = sorted(accesses if reach is None else (reach | everywhere) & accesses.keys())
            uses.accesses[:] = [*(accesses[symbol] for symbol in symbols), *self._hidden]
            uses.operands[:] = [operands[symbol] for symbol in symbols if symbol in operands]


def _reach(library: Library) -> dict[str, set[str] | None]:
    """Return the globals that each kernel can get to, or `None` for all.

    A kernel may leave the address of one global in another, for a kernel that names only that.
    """
    holders = {
        one.symbol
        for one in library.globals
        if not one.constant and (one.place is None or one.place[1] >= _POINTER_SIZE)
    }
    named = {name: function.reach for name, function in library.functions.items()}
    every = {one.symbol for one in library.globals}
    leads: dict[str, set[str]] = {holder: set() for holder in holders}
    for reach in named.values():
        for holder in holders if reach is None else holders & reach:
            leads[holder] |= every if reach is None else reach
    return {name: None if one is None else closure(one, leads) for name, one in named.items()}
