# A task's outcome, and what hangs on it. The GIL guards all of this.
#
# The engine updates futures in one go, without running any Python code, so that no other thread and
# no interrupt sees them half done. The `cdef` methods here keep to that, except `Payload.run`.

cimport cython

from operator import attrgetter


@cython.no_gc
@cython.freelist(8)
cdef class Payload:
    """What must outlive a task's work. `nbytes` is the memory that it borrows or keeps alive."""

    cdef int add(self, object thing) except -1:
        if isinstance(thing, Payload):
            self.nbytes += (<Payload>thing).nbytes
        if self._first is None:  # Most have only one.
            self._first = thing
        elif self._others is None:
            self._others = [thing]
        else:
            self._others.append(thing)
        return 0

    cdef int set_function(self, size_t index, object function) except -1:
        if self._functions is None:
            self._functions = {}
        self._functions[index] = function
        return 0

    cdef object run(self, size_t index, int stream):
        """Run the function of one of the task's steps."""
        # It has none if the task was withdrawn while a harmless step was on its way.
        function = None if self._functions is None else self._functions.get(index)
        return None if function is None else function() if stream < 0 else function(stream)

    cdef int skip(self, list trash) except -1:
        """Move to `trash` what only a task that runs would need."""
        trash.append((self._functions, self.call))
        self._functions = self.call = None
        return 0

    cdef int end(self, Future future) except -1:
        if isinstance(self._first, Payload):
            (<Payload>self._first).end(future)
        if self._others is not None:
            for thing in self._others:
                if isinstance(thing, Payload):
                    (<Payload>thing).end(future)
        return 0

    def accesses(self):
        """Return its writes to memory that has an owner."""
        return [thing for thing in self.kept() if type(thing) is Access]

    def kept(self):
        found = []
        for thing in (self._first, *(self._others or ())):
            found += thing.kept() if isinstance(thing, Payload) else [thing]
        return found


cdef class Waiter:
    """Something that sleeps until a future finishes. Its waker is called from any thread."""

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

    def __init__(self, str name, runtime=None, Failure failure=None):
        """Make one that is never submitted: to be signalled, or with a failure to be followed."""
        if self._name is not None:
            raise TypeError("a task cannot be made again")
        self._name = name
        self._runtime = runtime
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
