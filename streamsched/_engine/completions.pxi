# The half of the engine that turns notices into the outcomes of futures. The GIL guards it.
#
# Delivery has two parts. The first updates every future and wakes its waiters. It runs no Python
# code, with the collector off, so it is atomic and no interrupt can strike in it. The second drops
# what has ended and does the chores, which may run anything.

from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint8_t, uintptr_t

from streamsched._engine.core cimport Kind, Node, Span

from collections import deque
from functools import partial

from .._errors import ClosedError, TaskCancelledError
from .reports import clear_frames, lost_device


cdef extern from "Python.h":
    """
    #define streamsched_references(object) Py_REFCNT(static_cast<PyObject*>(object))
    """
    int PyGC_Disable()
    int PyGC_Enable()
    Py_ssize_t _references "streamsched_references"(void*)
    void PyObject_GC_UnTrack(void*)
    void PyObject_GC_Track(void*)


cdef extern from *:
    """
    static thread_local auto streamsched_priority = streamsched::Priority::normal;
    static thread_local void* streamsched_running = nullptr;
    """
    # Those of the job which this thread is running.
    Priority _priority "streamsched_priority"
    void* _running "streamsched_running"


ABORTED = "an interrupt struck inside the scheduler, so it cannot go on; open a new one"


cdef class Completions:
    def __cinit__(self):
        #: The tasks that were unfinished at a fault, whose memory may still be in use.
        self._remains = []
        #: Failures by the numbers of their causes, and by future until they have one.
        self._causes = {}
        self._raised = {}
        self._expired = []
        self._trash = []
        self._chores = deque()
        self.failures = Failures(self)

    cdef int hold(self, Future future) except -1:
        """Keep a future until it is done."""
        Py_INCREF(future)
        PyObject_GC_UnTrack(<void*>future)  # It cannot be garbage, and there may be very many.
        future.before, future.next = self._last, NULL
        if self._last:
            (<Future>self._last).next = <void*>future
        else:
            self._first = <void*>future
        self._last = <void*>future
        if future._payload is not None:
            self.held_bytes += future._payload.nbytes
        if future.counted:
            self.submitted += 1
            self.pending += 1
        return 0

    cdef list _held(self):
        cdef list futures = []
        cdef void* place = self._first
        while place:
            futures.append(<Future>place)
            place = (<Future>place).next
        return futures

    cdef int deliver(self) except -1:
        if self._detached:
            return 0
        while self.native.get().has_notices() and self._absorb() or self._trash or self._chores:
            if self._trash:
                trash, self._trash = self._trash, []  # A finalizer may add to it.
                del trash
            elif self._chores:
                self._do(self._chores.popleft())
        if self._interrupt is not None and self._interrupt[1] == PyThread_get_thread_ident():
            (interrupt, _), self._interrupt = self._interrupt, None
            self.abandon(ABORTED)
            raise interrupt
        if self.on_change is not None:
            self.on_change()
        return 0

    cdef int _do(self, object chore) except -1:
        """A task may depend on a chore, so one that an interrupt cuts short is done again."""
        interrupt = None
        try:
            try:
                chore()
            except Exception:
                raise
            except BaseException as error:
                interrupt = error
                chore()
        except BaseException:
            self.abandon(ABORTED)
            raise
        if interrupt is not None:
            raise interrupt
        return 0

    cdef int _absorb(self) except -1:
        """Return whether there was any notice."""
        cdef vector[Notice] notices
        cdef vector[Span] spans
        cdef size_t at
        notices.swap(self._notices)
        self.native.get().take(notices, spans)
        cdef bint found = not notices.empty()
        cdef bint collecting = PyGC_Disable()
        try:
            for at in range(spans.size()):
                self._spans.append(_unpack(spans[at]))
            for at in range(notices.size()):
                self._note(notices[at])
        finally:
            if collecting:
                PyGC_Enable()
        notices.clear()
        notices.swap(self._notices)
        return found

    cdef int _note(self, Notice& notice) except -1:
        cdef Kind kind = notice.kind
        if kind == Kind.forgotten:
            self._trash.append(self._causes.pop(notice.cause, None))
            self._chores.append(partial(self.failures.poisons.forget, notice.cause))
            return 0
        if self.fault is not None:
            return 0
        if kind == Kind.fault:
            return self._note_fault(notice.status)
        if kind == Kind.hire:
            self._chores.append(partial(self.threads.workers.hire, notice.stream))
            return 0
        cdef Future future = future_of(notice.ticket)
        if kind == Kind.done:
            self._release(future, notice.cause)
        elif kind == Kind.finished:
            future._failure, future.at_fault = self._causes[notice.cause], notice.at_fault
            self._finish(future)
        elif kind == Kind.job:
            self._chores.append(partial(self._run_here, <uintptr_t>notice.node))
        elif kind == Kind.inherited:
            self._causes[notice.cause] = future._failure
        elif kind == Kind.withdrawn:
            self._causes[notice.cause] = new_failure(future._name, None, TaskCancelledError, True)
        elif kind == Kind.refused:
            make = self.driver.explain(notice.status)
            self._causes[notice.cause] = new_failure(future._name, None, make, False)
        else:
            self._causes[notice.cause] = self._raised.pop(future)
        return 0

    cdef int _finish(self, Future future) except -1:
        cdef Failure failure = future._failure
        future.finished = True
        if failure is not None:
            self._trash.append(future.value)
            future.value = None
            if future._payload is not None:
                future._payload.skip(self._trash)
        if future.groups is not None:
            for group in future.groups:
                (<Members>group).finish(future)
        if future.counted:
            self.pending -= 1
            if failure is None:
                self.completed += 1
            elif failure.withdrawn:
                self.cancelled += 1
            else:
                self.failed += 1
                self.failures.note(future)
        if future.waiters is not None:
            for waiter in future.waiters:
                (<Waiter>waiter).wake(self._chores)
            future.waiters = None
        return 0

    cdef int _release(self, Future future, uint64_t cause) except -1:
        if future._payload is not None:
            future._payload.end(future)
            self.held_bytes -= future._payload.nbytes
            if cause:
                note = self.failures.poisons.note
                self._chores.append(partial(note, cause, future.ticket.number, future._payload))
        if not future.finished:
            self._finish(future)
        if future.before:
            (<Future>future.before).next = future.next
        else:
            self._first = future.next
        if future.next:
            (<Future>future.next).before = future.before
        else:
            self._last = future.before
        # Dropping the last reference to anything could run a finalizer, so that is left for later.
        if _references(<void*>future._payload) == 1:
            self._trash.append(future._payload)
        if future.groups is not None and _references(<void*>future.groups) == 1:
            self._trash.append(future.groups)
        future._payload = future.groups = None
        self._trash.append(future)
        _let_go(future)
        return 0

    cdef int _note_fault(self, Status status) except -1:
        interrupt = self.driver.interrupt(status)
        make = self.driver.explain(status)
        if interrupt is not None:
            self._interrupt = interrupt  # Any thread may get here, but it is that thread's.
            return self._end_all(_closed(ABORTED))
        make = partial(lost_device, make, self._suspects())
        return self._end_all(new_failure("the device", None, make, False))

    def _suspects(self):
        return [future._name for future in self._held() if (<Future>future).ticket.on_device]

    cdef int _end_all(self, Failure failure) except -1:
        """Fail every future, once the native engine has stopped."""
        cdef Future future
        if self.fault is not None:
            return 0
        cdef bint collecting = PyGC_Disable()
        try:
            self.fault = failure
            self.failures.add(failure)
            self._remains = self._held()
            self._first = self._last = NULL
            for future in self._remains:
                _let_go(future)
                if not future.finished:
                    future._failure, future.at_fault = failure, True
                    self._finish(future)
        finally:
            if collecting:
                PyGC_Enable()
        return 0

    def abandon(self, str reason, double patience=-1):
        """Fail every task with `ClosedError`, without waiting for those that run.

        With `patience`, wait only so many seconds for a driver call that hangs.
        """
        cdef bint stopped = True
        if self._detached:
            return
        if patience < 0:
            self.native.get().abandon(patience)
        else:
            with nogil:
                stopped = self.native.get().abandon(patience)
        self._detached = not stopped
        if stopped:
            self._absorb()
        self._end_all(_closed(reason))

    def lose(self, cause):
        """End the device, and with it every task. Return the error for a caller to raise."""
        self.fail(cause)
        return self.failures.see(self.fault)

    def fail(self, cause):
        """Like `lose`, where there is no caller to tell. A task or closing then raises it."""
        if not self._detached:
            self.native.get().abandon(-1)
            self._absorb()
            make = partial(lost_device, partial(_identity, cause), self._suspects())
            self._end_all(new_failure("the device", None, make, False))
            self.deliver()

    # Functions

    def _run_here(self, uintptr_t node):
        cdef Job job
        if self.fault is None:
            job = self.native.get().job_of((<Node*>node)[0])
            self._run(job)

    cdef int _run(self, Job& job) except -1:
        cdef Future future = future_of(job.ticket)
        cdef Failure failure = None
        cdef int previous = 0
        cdef bint enqueues = job.stream >= 0
        if enqueues and not _bound(self, self.driver.native.get().bind(job.device, previous)):
            return 0
        value, error = _attempt(future, job)
        if error is not None:
            clear_frames(error)
            failure = Failure(future._name, error)
        if enqueues:
            with nogil:
                self.native.get().record_job(job)
            _bound(self, self.driver.native.get().unbind(previous))
        if failure is not None:
            self._raised[future] = failure
        elif value is not None and not future.finished:  # A download's is there from the start.
            future.value = value
        self.native.get().end_job(job, failure is not None)
        return 0


cdef void _let_go(Future future) noexcept:
    PyObject_GC_Track(<void*>future)
    Py_DECREF(future)


cdef tuple _attempt(Future future, Job& job):
    global _priority, _running
    cdef Payload payload = future._payload
    cdef Priority outer = _priority
    cdef void* outer_future = _running
    _priority, _running = job.priority, <void*>future
    try:
        return (None if payload is None else payload.run(job.index, job.stream)), None
    except BaseException as error:
        return None, error
    finally:
        _priority, _running = outer, outer_future


cdef bint _bound(Completions engine, Status status) except -1:
    if status.code:
        engine.fail(engine.driver.explain(status)())
    return not status.code


cdef tuple _unpack(Span& span):
    name, priority = future_of(span.ticket)._name, <uint8_t>span.priority
    return span.number, name, span.stream, span.start, span.end, tuple(span.waited), priority


cdef Failure _closed(str reason):
    cdef Failure failure = new_failure("the scheduler", ClosedError(reason), None, False)
    failure.seen = True
    return failure


def _identity(thing):
    return thing
