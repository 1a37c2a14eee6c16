"""Keeps an engine moving with no waiter and no turn of the loop."""

from __future__ import annotations

import threading
import time
from functools import partial
from typing import Final

from .engine import Engine
from .mailbox import Mailbox
from .node import StreamLane
from .workers import start_thread

#: Seconds between polls while nothing waits, and while watchers do the waking.
_LAZY: Final = 0.01
_WATCHED: Final = 0.05
# Otherwise a poll comes after a tenth of the time waited so far, within these bounds.
_EAGER: Final = 30e-6
_SLOWEST: Final = 8e-3
#: Seconds between a loop's polls while it is busy, and between its looks at whether it is.
_BUSY_LOOP: Final = 1e-3
_CALM_LOOP: Final = 0.025


class Progress:
    """A thread that polls while work is in flight and parks when none is.

    Where the driver can sleep on an event, a worker does so for each busy lane while anything
    waits, which wakes sooner than polling and costs nothing meanwhile. The engine's lock guards it.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        #: The loop of the latest waiter.
        self.mailbox: Mailbox | None = None
        #: Whether a waiter is polling from the loop.
        self.spinning = False
        self._enlisted: Mailbox | None = None
        self._loop_delay = _CALM_LOOP
        self._bell = threading.Lock()
        self._stopped = False
        self._delay = _LAZY
        self._since = 0.0
        self._thread = start_thread("progress", self._serve)
        engine.notice = self.notice

    def notice(self, urgent: bool) -> None:
        ring = not self.engine.attended
        if urgent and self.engine.backend.can_block:
            for lane in self.engine.issuer.busy:
                if not lane.watching:
                    lane.watching = True
                    self.engine.workers.submit(partial(self._watch, lane))
        elif urgent and self._thread.ident != threading.get_ident():
            self._since = time.monotonic()
            ring = ring or self._delay > 2 * _EAGER
        if ring:
            self.engine.attended = True
            self._delay = _EAGER
            self._ring()

    def enlist(self, mailbox: Mailbox) -> None:
        """On a loop with a waiter: have it poll too, whenever it is busy.

        A busy loop drops the GIL at each turn and takes it straight back, so that other threads
        never ask for it and can starve for seconds.
        """
        self.mailbox = mailbox
        if self._enlisted is not mailbox and not self.engine.backend.stepped:
            self._enlisted = mailbox
            look = partial(self._look_from_loop, mailbox, time.monotonic(), time.thread_time())
            mailbox.post_later(self._loop_delay, look)

    def stop(self, join: bool = True) -> None:
        with self.engine.lock:
            self._stopped = True
            self._ring()
        if join:
            self._thread.join()

    def tick(self) -> float:
        """Poll, and return the seconds until the next time."""
        engine = self.engine
        with engine.lock:
            if engine.poll():
                self._since = time.monotonic()
            self._delay = _LAZY
            if engine.is_urgent():
                backoff = min(max((time.monotonic() - self._since) / 10, _EAGER), _SLOWEST)
                self._delay = _WATCHED if engine.backend.can_block else backoff
            return self._delay

    def _look_from_loop(self, mailbox: Mailbox, since: float, used: float) -> None:
        busy = time.thread_time() - used > (time.monotonic() - since) / 2
        self._loop_delay = _BUSY_LOOP if busy else _CALM_LOOP
        self._enlisted = None
        if self.engine.waiting and self.engine.issuer.busy:
            if busy:
                self.engine.poll()
            self.enlist(mailbox)

    def _ring(self) -> None:
        if self._bell.locked():
            self._bell.release()

    def _serve(self) -> None:
        engine = self.engine
        engine.adopt_thread()
        delay = -1.0
        activity = 0
        while True:
            self._bell.acquire(timeout=delay)
            with engine.lock:
                if self._stopped:
                    return
                # Lingering for a tick spares a steady submitter the cost of waking us.
                engine.attended = bool(engine.issuer.busy) or activity != engine.activity
                activity = engine.activity
            delay = self.tick() if engine.attended else -1.0

    def _watch(self, lane: StreamLane) -> None:
        engine = self.engine
        backend = engine.backend
        event = None
        try:
            with backend.bound(lane.device):
                while True:
                    with engine.lock:
                        if event is not None:
                            if lane.watched is None:
                                backend.recycle(event)
                            lane.watched = None
                            engine.poll()
                        if (
                            self._stopped
                            or lane not in engine.issuer.busy
                            or not engine.is_urgent()
                        ):
                            lane.watching = False
                            return
                        event = lane.watched = lane.queue[0].event
                    backend.block_on(event)
                    # The loop takes longer to wake than we take to retire the node, so start it.
                    if engine.waiting and self.mailbox is not None:
                        self.mailbox.rouse()
        except Exception as error:
            engine.lose(error)


class Stepper(Progress):
    """Runs a device that moves only when it is told to.

    It steps on the loop, once that has gone quiet with a waiter and no host work is running. The
    order of events then depends only on the program and the device's seed. If that moment never
    comes, the thread steps instead.
    """

    _CALM_TURNS: Final = 4
    _STEPS_A_TURN: Final = 256
    _QUIET_TICKS_WITH_WAITERS: Final = 3
    _QUIET_TICKS: Final = 10

    def __init__(self, engine: Engine) -> None:
        self._pumping: Mailbox | None = None
        self._ticked_at = -1
        self._quiet_ticks = 0
        super().__init__(engine)

    def notice(self, urgent: bool) -> None:
        if not self.engine.attended:
            super().notice(False)
        if self.engine.waiting and self.mailbox is not None and self._pumping is not self.mailbox:
            self._pumping = self.mailbox
            self.mailbox.post(partial(self._pump, self.mailbox, -1, 0))

    def tick(self) -> float:
        engine = self.engine
        if engine.activity != self._ticked_at:
            self._ticked_at = engine.activity
            self._quiet_ticks = 0
        self._quiet_ticks += 1
        needed = self._QUIET_TICKS_WITH_WAITERS if engine.waiting else self._QUIET_TICKS
        if self._quiet_ticks > needed:
            while engine.activity == self._ticked_at and self._step():
                pass
        engine.poll()
        return _LAZY

    def _pump(self, mailbox: Mailbox, activity: int, calm: int) -> None:
        engine = self.engine
        calm = calm + 1 if activity == engine.activity else 0
        activity = engine.activity
        stuck = False
        if calm >= self._CALM_TURNS:
            for _ in range(self._STEPS_A_TURN):
                if engine.activity != activity or engine.working or not engine.waiting:
                    break
                stuck = not self._step()
                if stuck:
                    break
        with engine.lock:
            if engine.activity == activity and (stuck or engine.working or not engine.waiting):
                self._pumping = None
            else:
                mailbox.post(partial(self._pump, mailbox, activity, calm))

    def _step(self) -> bool:
        engine = self.engine
        if self._stopped or not engine.issuer.busy:
            return False
        try:
            moved = engine.backend.step()
        except Exception as error:
            engine.lose(error)
            return False
        return engine.poll() or moved
