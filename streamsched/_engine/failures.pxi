# Failures, and who gets to hear of each. The GIL guards all of this.

import gc
import threading
import weakref
from collections import deque

from .poisons import Poisons
from .reports import error_of, log_failure

cdef Py_ssize_t _MAX_UNSEEN = 16
cdef Py_ssize_t _MAX_SUMMARY = 500


cdef class Failure:
    """The first cause, shared by all the tasks that it brings down."""

    def __init__(self, str name, error, bint seen=False):
        self.name = name
        self.seen = seen
        self._error = error
        # As first raised. Raising from here each time keeps it from growing.
        self.traceback = error.__traceback__
        self._summary = self.summary

    @property
    def error(self):
        make = self._make
        if make is not None:
            error = make()
            if self._make is make:  # Else another thread was first.
                self._error, self.traceback, self._make = error, error.__traceback__, None
        return self._error

    @property
    def summary(self):
        """For the messages of its dependents, which may be many."""
        if self._summary is None:
            try:
                self._summary = repr(self.error)[:_MAX_SUMMARY]
            except Exception:
                self._summary = type(self.error).__name__
        return self._summary


cdef Failure new_failure(str name, object error, object make, bint withdrawn):
    """Return a failure whose error is given, or else is made when it is first wanted."""
    cdef Failure failure = Failure.__new__(Failure)
    failure.name, failure._error, failure._make = name, error, make
    failure.withdrawn = failure.seen = withdrawn
    return failure


cdef class Failures:
    """An engine's failures that nobody has seen, and those that poison memory."""

    def __init__(self, Completions engine not None):
        self._engine, self._unseen, self._unlogged = engine, {}, deque()
        self._logging = threading.RLock()
        self.poisons = Poisons(engine._causes, engine._expired)
        _poisons.add(weakref.ref(self.poisons, _poisons.discard))

    cpdef object see(self, Failure failure):
        """Return a failure's error, fit to be raised once more."""
        self.forget(failure)
        return failure.error.with_traceback(failure.traceback)

    def error_of(self, Future future not None):
        """Return a finished future's error, if it has one, which then counts as seen."""
        if future._failure is None:
            return None
        self.see(future._failure)
        return error_of(future._name, future._failure, future.at_fault)

    def give_up(self, futures):
        """Note that a wait was cancelled. Nobody is left to raise a failure to, so it is logged."""
        cdef Future future
        for future in futures:
            future.abandoned = True
            if future.finished and future._failure is not None:
                future._failure.claimed = False
                self.note(future)
        self._engine.deliver()

    def report(self, str name, error):
        """Keep an error of no task's for `join` or closing, unless it repeats a fault."""
        cdef Failure failure = Failure(name, error)
        if self._engine.fault is None:
            self.add(failure)
            self._engine.deliver()

    def take(self):
        """Return those that nobody has seen, which then count as seen."""
        self._engine.deliver()
        self._write_log()
        cdef list failures = list(self._unseen)
        for failure in failures:
            self.forget(failure)
        return failures

    def release_frames(self):
        """Let go of the arrays that only the tracebacks of failures hold."""
        self.poisons.release_frames()

    def _write_log(self):
        """Return once all that is to be logged has been, by whichever thread."""
        with self._logging:
            while self._unlogged:
                entry = self._unlogged.popleft()
                try:
                    log_failure(*entry)
                except KeyboardInterrupt:
                    self._unlogged.appendleft(entry)
                    raise

    # These run no Python code.

    cdef int add(self, Failure failure) except -1:
        if failure.seen or failure.claimed or failure in self._unseen:
            return 0
        if len(self._unseen) < _MAX_UNSEEN:
            self._unseen[failure] = None
            return 0
        return self.log(failure, "and too many failures are waiting to be seen")

    cdef int note(self, Future future) except -1:
        """Decide who hears of a task's failure. A fault is never merely logged."""
        cdef Failure failure = future._failure
        failure.claimed = failure.claimed or future.claims > 0
        if failure.claimed:
            self._unseen.pop(failure, None)
        elif future.abandoned and failure is not self._engine.fault:
            self.log(failure, "after its waiter was cancelled")
        else:
            self.add(failure)
        return 0

    cdef int forget(self, Failure failure) except -1:
        failure.seen = True
        self._unseen.pop(failure, None)
        return 0

    cdef int log(self, Failure failure, str reason) except -1:
        if not failure.seen:
            self._unlogged.append((failure, reason))
            self._engine._chores.append(self._write_log)
        return self.forget(failure)


cdef set _poisons = set()


def _before_collecting(phase, info):
    # Python code here would run at every collection, and a Ctrl-C that struck in it be lost.
    if phase == "start" and info["generation"] == 2:
        for reference in list(_poisons):
            if (poisons := reference()) is not None and poisons.recent:
                poisons.release_frames()


gc.callbacks.append(_before_collecting)
