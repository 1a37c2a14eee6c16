"""Runs a device that moves only when it is told to."""

from __future__ import annotations

from functools import partial
from typing import Final

from .._engine import ABORTED, Engine
from .native import Wakeup

_CALM_TURNS: Final = 4
_STEPS_A_TURN: Final = 256
_QUIET_TICKS_WITH_WAITERS: Final = 3
_QUIET_TICKS: Final = 10


class Stepper:
    """Steps on the loop, once that has gone quiet with a waiter and no host work is running.

    The order of events then depends only on the program and the device's seed. If that moment never
    comes, the thread in `attend` steps instead. Any thread may call `notice`.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        #: The loop of the latest waiter, and the one on which a pump is under way.
        self._wakeup: Wakeup | None = None
        self._pumping: Wakeup | None = None
        engine.on_change = self.notice

    def notice(self, wakeup: Wakeup | None = None) -> None:
        wakeup = self._wakeup = wakeup or self._wakeup
        if wakeup is not None and self._pumping is not wakeup:
            look = self._engine.snapshot()
            if look.waiting and look.in_flight and self._pumping is not wakeup:
                self._pumping = wakeup
                wakeup.post(partial(self._pump, wakeup, -1, 0))

    def attend(self) -> None:
        engine = self._engine
        activity, quiet_ticks = -1, 0
        while engine.threads.pause():
            look = engine.snapshot()
            quiet_ticks = quiet_ticks + 1 if look.activity == activity else 1
            activity = look.activity
            if quiet_ticks > (_QUIET_TICKS_WITH_WAITERS if look.waiting else _QUIET_TICKS):
                while engine.snapshot().activity == activity and self._step():
                    pass
            engine.poll()

    def _pump(self, wakeup: Wakeup, activity: int, calm: int) -> None:
        look = self._engine.snapshot()
        calm = calm + 1 if activity == look.activity else 0
        activity, stuck = look.activity, False
        for _ in range(_STEPS_A_TURN if calm >= _CALM_TURNS else 0):
            if stuck or look.activity != activity or look.working or not look.waiting:
                break
            stuck = not self._step()
            look = self._engine.snapshot()
        if look.activity != activity or (look.waiting and not stuck and not look.working):
            wakeup.post(partial(self._pump, wakeup, activity, calm))
            return
        self._pumping = None
        if self._engine.snapshot() != look:  # A worker has been at it meanwhile.
            self.notice()

    def _step(self) -> bool:
        engine = self._engine
        if not engine.snapshot().in_flight:
            return False
        try:
            moved = engine.backend.step()
        except Exception as error:
            engine.fail(error)
            return False
        except BaseException:
            engine.abandon(ABORTED)  # The step may be half done.
            raise
        return engine.poll() or moved
