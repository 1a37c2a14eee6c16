"""A task's outcome, and what hangs on it. The GIL guards all of this.

The engine updates futures in one go, without running any Python code, so that no other thread and
no interrupt sees them half done. The `cdef` methods here keep to that, except `Payload.run`.
"""

import gc
import threading
import weakref
from collections import deque
from operator import attrgetter

from .failures import log_failure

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


cdef object _holders = weakref.WeakSet()


def release_before_collections(holder):
    """Call `holder.release_frames` before each full garbage collection, for as long as it lives."""
    if _before_collecting not in gc.callbacks:
        gc.callbacks.append(_before_collecting)
    _holders.add(holder)


def _before_collecting(phase, info):
    # Python code here would run at every collection, and a Ctrl-C that struck in it be lost.
    if phase == "start" and info["generation"] == 2:
        for holder in list(_holders):
            holder.release_frames()


cdef class Ledger:
    """The failures that nobody has seen."""

    def __cinit__(self, chores):
        self._unseen = {}
        self._chores = chores
        self._unlogged = deque()
        self._logging = threading.RLock()

    def write_log(self):
        """Return once all that is to be logged has been, by whichever thread."""
        with self._logging:
            while self._unlogged:
                log_failure(*self._unlogged.popleft())

    cdef int add(self, Failure failure) except -1:
        if failure.seen or failure.claimed or failure in self._unseen:
            return 0
        if len(self._unseen) < _MAX_UNSEEN:
            self._unseen[failure] = None
            return 0
        return self.log(failure, "and too many failures are waiting to be seen")

    cdef int note(self, Future future, bint fatal) except -1:
        """Decide who hears of a task's failure. A `fatal` one is never merely logged."""
        cdef Failure failure = future._failure
        failure.claimed = failure.claimed or future.claims > 0
        if failure.claimed:
            self._unseen.pop(failure, None)
        elif future.abandoned and not fatal:
            self.log(failure, "after its waiter was cancelled")
        else:
            self.add(failure)
        return 0

    cdef int see(self, Failure failure) except -1:
        failure.seen = True
        self._unseen.pop(failure, None)
        return 0

    cdef int log(self, Failure failure, str reason) except -1:
        if not failure.seen:
            self._unlogged.append((failure, reason))
            self._chores.append(self.write_log)
        return self.see(failure)

    cdef list take(self):
        cdef list failures = list(self._unseen)
        for failure in failures:
            self.see(failure)
        return failures


cdef class Payload:
    """What must outlive a task's work. `nbytes` is the memory that it borrows or keeps alive."""

    cdef object run(self, size_t index, int stream):
        """Run the function of one of the task's steps."""
        return None

    cdef int skip(self, list trash) except -1:
        """Move to `trash` what only a task that runs would need."""
        return 0

    cdef int end(self, Future future) except -1:
        return 0

    def borrowed(self):
        """Return the accesses by which the task writes memory that has an owner."""
        return ()

    def kept(self):
        """Return what else it holds."""
        return ()


cdef class Waiter:
    """Something that sleeps until a future finishes. Its bell is rung from any thread."""

    cdef int wake(self, object chores) except -1:
        return 0


cdef class Members:
    """The tasks of a group that have not succeeded, and how many it has had."""

    def __cinit__(self):
        self._failed = []

    cdef int add(self, Future future) except -1:
        self._members.push_back(Member(future.ticket.number, <void*>future))
        self._unfinished += 1
        self.count += 1
        return 0

    cdef int finish(self, Future future) except -1:
        cdef size_t at = self._next, kept = 0
        if at >= self._members.size() or self._members[at].future != <void*>future:
            at = _first_after(self._members, future.ticket.number - 1)
        self._members[at].future, self._next = NULL, at + 1
        self._unfinished -= 1
        if future._failure is not None:
            self._failed.append(future)
        if 4 * self._unfinished < self._members.size():
            for at in range(self._members.size()):
                if self._members[at].future:
                    self._members[kept] = self._members[at]
                    kept += 1
            self._members.resize(kept)
            self._next = 0
        return 0

    def futures(self, uint64_t after=0):
        """Return those after a place in program order, in order."""
        cdef list found = []
        cdef size_t at
        for at in range(_first_after(self._members, after), self._members.size()):
            if self._members[at].future:
                found.append(<Future>self._members[at].future)
        if self._failed:
            found += [future for future in self._failed if future._number > after]
            found.sort(key=attrgetter("_number"))
        return found


cdef size_t _first_after(vector[Member]& members, uint64_t number) noexcept:
    cdef size_t low = 0, high = members.size(), middle
    while low < high:
        middle = (low + high) >> 1
        if members[middle].number <= number:
            low = middle + 1
        else:
            high = middle
    return low


cdef class Future:
    """The outcome of one task. Its members are private, since `Task` inherits them."""

    def __init__(self, str name, context=None, Failure failure=None):
        """Make one that is never submitted: to be signalled, or with a failure to be followed."""
        if self._name is not None:
            raise TypeError("a task cannot be made again")
        self._name = name
        self._context = context
        if failure is not None:
            self._failure = failure
            self.finished = self.ticket.finished = self.ticket.failed = True
            self.ticket.withdrawn = failure.withdrawn

    @property
    def _finished(self):
        return self.finished != 0

    @property
    def _counted(self):
        """Whether it is one of the user's tasks, and was submitted."""
        return self.counted != 0

    @property
    def _at_fault(self):
        """Whether it has ended in an error of its own, or of the device."""
        return self.at_fault != 0

    @property
    def _device(self):
        return self.device

    @property
    def _number(self):
        return self.ticket.number

    @property
    def _elapsed(self):
        return self.ticket.elapsed if self.finished and self.ticket.elapsed >= 0 else None


cdef Future _sample = Future("")
cdef Py_ssize_t _TICKET_OFFSET = <char*>&_sample.ticket - <char*><void*>_sample


cdef Future future_of(Ticket* ticket):
    return <Future><void*>(<char*>ticket - _TICKET_OFFSET)
