"""What breaks into a call. Each is a context manager, to be put around one call after another."""

import gc
import signal
import sys
import threading
import traceback

from .actor import PATIENCE, Interrupt

#: No Python code can guard the first call of a clean-up, nor `threading` its own.
_SPARED = ("__exit__", "_acquire_restore")


def _soon(rng, most):
    """Calls run from no Python to hundreds of functions, so every scale is as likely."""
    return int((most + 1) ** rng.random())


class AtPythonCalls:
    """Strikes at a few seeded Python calls of this thread, counted over all the blocks."""

    def __init__(self, rng, strike, times=3):
        self._strike = strike
        self._gaps = [_soon(rng, 400) for _ in range(times)]

    def __enter__(self):
        self._previous = sys.gettrace()
        # Python lets go of it if it raises in a finalizer, even while about to call it again.
        self._tracer = self._trace
        if self._gaps:
            sys.settrace(self._tracer)

    def __exit__(self, *_):
        sys.settrace(self._previous)
        self._tracer = None

    def _trace(self, frame, event, argument):
        if self._gaps and frame.f_code.co_name not in _SPARED:
            self._gaps[-1] -= 1
            if not self._gaps[-1]:
                self._gaps.pop()
                self._strike()


class AtCollections:
    """Strikes from a finalizer, after a seeded number of allocations, so inside native code too."""

    def __init__(self, rng, strike):
        self._rng, self._strike = rng, strike

    def __enter__(self):
        self._previous = gc.get_threshold()
        if self._rng.random() < 0.4:
            _Garbage(self._strike)
            gc.set_threshold(gc.get_count()[0] + _soon(self._rng, 40))

    def __exit__(self, *_):
        gc.set_threshold(*self._previous)


class _Garbage:
    def __init__(self, strike):
        self.strike, self.cycle = strike, self

    def __del__(self):
        self.strike()


def interrupt():
    raise Interrupt


def in_a_signal_handler(function):
    previous = signal.signal(signal.SIGUSR1, lambda *_: function())
    try:
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous)


class Threads:
    """Runs functions on threads of their own. Leaving the block raises the first failure."""

    def __init__(self):
        self._threads, self._errors = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for thread in self._threads:
            thread.join(PATIENCE)
            frame = sys._current_frames().get(thread.ident)
            assert not thread.is_alive(), f"a call hangs:\n{''.join(traceback.format_stack(frame))}"
        if self._errors:
            raise self._errors[0]

    def start(self, function):
        self._threads.append(threading.Thread(target=self.guard, args=[function], daemon=True))
        self._threads[-1].start()

    def cut_in(self, function):
        """Let another thread go first, unless it turns out to need a lock that this one holds."""
        self.start(function)
        self._threads[-1].join(0.001)

    def guard(self, function):
        try:
            function()
        except BaseException as error:
            self._errors.append(error)
