"""The engine's calls, for Python and for Cython. engine.h has the rules."""

cimport cython
from cpython.pystate cimport PyThreadState
from libc.stdint cimport uint8_t
from libcpp cimport bool as cbool
from libcpp.vector cimport vector

from collections import deque, namedtuple

from streamsched._backends.native cimport Status
from streamsched._engine.core cimport (
    CEngine,
    CStage,
    CWait,
    Interpreter,
    Job,
    Priority,
    Snapshot,
    Ticket,
    Work,
    Worker,
    Blockers,
)
from streamsched._engine.future cimport Failure, Ledger, future_of
from streamsched._engine.row cimport Access, Row
from streamsched._plan cimport Role

from .._errors import ClosedError
from .books import ABORTED
from .failures import error_of
from .threads import Workers


cdef extern from "Python.h" nogil:
    PyThreadState* PyGILState_GetThisThreadState()
    int PyGILState_Check()
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState*)


ROLES = ("compute", "upload", "download", "copy", "priority")

Look = namedtuple(
    "Look", "records waits queries live waiting working activity in_flight attended"
)
#: `stream` is `ANY_STREAM` while it has no event, and `future` may then be `None`.
Blocker = namedtuple("Blocker", "future stream external")
#: As in explain.h, with names for the state and the reason.
Stage = namedtuple("Stage", "future state work stream priority waits")
Wait = namedtuple("Wait", "future reason bytes whole")

cdef tuple _STATES = ("waiting", "ready", "running", "issued", "skipped")
cdef tuple _REASONS = ("reads", "writes", "order", "turn")
cdef object _annotate = None


cdef void* _release_gil() noexcept nogil:
    # The second alone says yes to every thread once the interpreter has ended.
    return PyEval_SaveThread() if PyGILState_GetThisThreadState() and PyGILState_Check() else NULL


cdef void _acquire_gil(void* state) noexcept nogil:
    PyEval_RestoreThread(<PyThreadState*>state)


cdef void _call_annotator(Ticket* ticket, cbool begins) noexcept with gil:
    _annotate(future_of(ticket), begins)


@cython.final
cdef class _Callback(Waiter):
    cdef object function

    cdef int wake(self, object chores) except -1:
        chores.append(self.function)
        return 0


cdef object _wait_of(CWait& wait):
    spans = (wait.bytes.start, wait.bytes.stop), (wait.whole.start, wait.whole.stop)
    return Wait(future_of(wait.ticket), _REASONS[<uint8_t>wait.reason], *spans)


cdef class Engine(Books):
    """Runs steps in an order equal to program order. Any thread may call it."""

    def __init__(self, backend):
        cdef Interpreter interpreter
        interpreter.release, interpreter.acquire = _release_gil, _acquire_gil
        self.backend = backend
        self.driver = backend.native
        self.native.reset(new CEngine(self.driver.native, interpreter))
        self._origin = self.driver.native.get().now()
        self.workers = Workers(self)
        self.workers.hire()

    def add_stream(self, int device, str role, stream):
        """Return the number by which steps name a stream, which the caller keeps."""
        cdef uint8_t index = ROLES.index(role)
        return self.native.get().add_stream(device, <Role>index, self.driver.stream_of(stream))

    def set_urgent(self, int stream):
        """Keep a stream, from now on, for the high-priority work of its device."""
        if self.fault is None:
            self.native.get().set_urgent(stream)

    def use_external(self, int device, stream):
        """Return the number by which one step, which keeps it, names another library's stream."""
        return self.native.get().use_external(device, self.driver.stream_of(stream))

    def add_limiter(self, int workers, bint traced=False):
        """Return the number by which host steps share so many workers."""
        return self.native.get().add_limiter(workers, traced)

    # Tasks

    def submit(self, str name not None, steps, after=(), priority=None):
        """Run steps of our own, which are no task of the user's. A job's have its priority."""
        cdef Row row = Row(self.driver, steps)
        cdef Future future = Future(name)
        future._payload = row
        future.ticket.priority = self.job_priority()
        if priority is not None:
            future.ticket.priority = <Priority><uint8_t>priority
        earlier = tuple(after) or None
        self.start(future, row.steps.data(), row.steps.size(), earlier)
        self.deliver()
        return future

    cdef int start(self, Future future, CStep* steps, size_t count, tuple after) except -1:
        """Submit, moving from the steps. The caller delivers, and keeps `after` until then."""
        cdef vector[Ticket*] tickets
        if self.fault is None:
            if self._expired:
                self.flush()
            future.device = steps[0 if steps[0].work != Work.host else count - 1].device
            if after is not None:
                for other in after:
                    tickets.push_back(&(<Future?>other).ticket)
            if self.native.get().submit(future.ticket, steps, count, tickets):
                return self.hold(future)
            if self.native.get().is_drained():
                raise ClosedError("the scheduler is closed")
            self.deliver()
            self.abandon(ABORTED)  # If another thread is ending it, and has not said why yet.
        raise self.seen(self.fault)

    def cancel(self, futures):
        """Withdraw those that have not been issued, and return how many that was."""
        cdef vector[Ticket*] tickets
        cdef size_t count = 0
        futures = list(futures)
        for future in futures:
            tickets.push_back(&(<Future?>future).ticket)
        if self.fault is None:
            count = self.native.get().cancel(tickets)
            self.deliver()
        return count

    cpdef bint poll(self) except -1:
        """Finish what has completed, and return whether anything had."""
        cdef bint moved = self.fault is None and self.native.get().poll()
        self.deliver()
        return moved

    def unfinished(self):
        """Return the user's tasks that have not finished, in order."""
        self.deliver()
        return [one for one in self._held() if (<Future>one).counted and not (<Future>one).finished]

    def hold_until(self, Future future not None, thing):
        """Keep something until a future from `submit` is done."""
        if future._payload is not None:
            (<Row?>future._payload)._held.append(thing)

    # Memory

    def blockers(self, Access access not None):
        """Return those whom an access would follow, and the failure that poisons its bytes."""
        cdef Blockers found
        cdef list tasks = []
        cdef Ticket* ticket
        if self.fault is not None:
            return [], None
        self.flush()
        found = self.native.get().blockers(access.native)
        # The tickets last until the next delivery, which a collection could set off.
        for at in range(found.tasks.size()):
            ticket = found.tasks[at].ticket
            tasks.append(future_of(ticket) if ticket else None)
        self.deliver()
        blockers = [
            Blocker(tasks[at], found.tasks[at].stream, found.tasks[at].external)
            for at in range(found.tasks.size())
        ]
        poison = self._causes.get(found.poison.get().id) if found.poison.get() else None
        return blockers, poison

    def fence(self, Access access not None, futures):
        """Make later users of some bytes follow these tasks."""
        for future in futures:
            if self.fault is None:
                self.native.get().fence(access.native.place.get()[0], (<Future?>future).ticket)

    cdef int flush(self) except -1:
        """Take the poison off memory that is gone, since a new array may get the same address."""
        cdef Access access
        while self._expired:
            access, task = self._expired.pop()
            self.native.get().expire(access.native.place.get()[0], task)
        return 0

    # Other libraries' streams

    def handoff(self, what, int device, stream):
        """Make a stream wait for a future that is issued, or for the blockers of an access."""
        cdef Status status
        cdef void* handle = self.driver.stream_of(stream)
        if self.fault is not None:
            return
        if isinstance(what, Future):
            status = self.native.get().handoff((<Future>what).ticket, device, handle)
        else:
            access = <Access?>what
            status = self.native.get().handoff(access.native, device, handle)
        self.deliver()
        self.driver.check(status)

    def borrow(self, int device):
        """Keep steps off a stream of a device, and return its number."""
        cdef int stream = self.native.get().borrow(device) if self.fault is None else -1
        self.deliver()
        if stream < 0:
            self.abandon(ABORTED)
            raise self.seen(self.fault)
        return stream

    def give_back(self, int stream):
        if self.fault is None:
            self.native.get().give_back(stream)
            self.deliver()

    # Waiting

    cdef bint watch(self, Future future, Waiter waiter) except -1:
        """Have a waiter woken when a future finishes. False if it already has."""
        if not future.finished and not self.forked:
            if not self.native.get().watch(future.ticket, waiter.bell):
                self.deliver()
        if future.finished:
            return False
        if future.waiters is None:
            future.waiters = {}
        future.waiters[waiter] = None
        return True

    cdef int unwatch(self, Future future, Waiter waiter) except -1:
        if future.waiters is not None and future.waiters.pop(waiter, False) is None:
            if not self.forked:
                self.native.get().unwatch(future.ticket, waiter.bell.get())
        return 0

    def when_finished(self, Future future not None, function):
        """Have a function called, now or on any thread. It must neither block nor raise."""
        cdef _Callback callback = _Callback.__new__(_Callback)
        callback.function = function
        if not self.watch(future, callback):
            function()

    cdef bint is_quiet(self) except -1:
        """Whether work is in flight and nobody waits, so that no thread of ours is awake."""
        if self.fault is not None:
            return False
        cdef Snapshot look = self.native.get().snapshot()
        return look.in_flight and not look.waiting

    def signal(self, Future future not None):
        """Finish a future that was never submitted."""
        self.native.get().signal(future.ticket)
        self._finish(future)
        self.deliver()

    def relief(self):
        """Return a future that finishes when any other does, or has just done."""
        cdef Future future = self._relief
        if future is None or future.finished:
            future = self._relief = Future("relief")
            if self.fault is None and self.native.get().relieve_with(future.ticket):
                self.hold(future)
            else:
                future.finished = True
        self.poll()
        return future

    def block(self, Future future not None):
        """On a worker: wait for a future, and return its value or raise its error."""
        self.native.get().lie_down(future.ticket)
        self.deliver()
        with nogil:
            self.native.get().sleep_on(future.ticket)
        self.deliver()
        if not future.finished:
            self.abandon(ABORTED)
        return self.outcome(future)

    def drain(self):
        """On a thread of its own: wait until no step is left, and refuse any more."""
        with nogil:
            self.native.get().drain()
        self.deliver()

    # Errors

    cpdef object outcome(self, Future future):
        """Return a finished future's value, or raise its error."""
        if future._failure is None:
            return future.value
        raise self.error(future)

    def error(self, Future future not None):
        """Return a finished future's error, if it has one, which then counts as seen."""
        if future._failure is None:
            return None
        self.seen(future._failure)
        return error_of(future._name, future._failure, future.at_fault)

    def seen(self, Failure failure not None):
        """Return a failure's error, fit to be raised once more."""
        self.ledger.see(failure)
        return failure.error.with_traceback(failure.traceback)

    def give_up(self, futures):
        """Note that a wait was cancelled. Nobody is left to raise a failure to, so it is logged."""
        cdef Future future
        for future in futures:
            future.abandoned = True
            if future.finished and future._failure is not None:
                future._failure.claimed = False
                self.ledger.note(future, future._failure is self.fault)
        self.deliver()

    def take_failures(self):
        """Return the failures that nobody has seen, which then count as seen."""
        self.deliver()
        self.ledger.write_log()
        return self.ledger.take()

    def mishap(self, str name, error):
        """Keep an error of no task's for `join` or closing, unless it repeats a fault."""
        cdef Failure failure = Failure(name, error)
        if self.fault is None:
            self.ledger.add(failure)
            self.deliver()

    def lost(self, cause):
        """End the device, and return the error for a caller to raise."""
        self.lose(cause)
        return self.seen(self.fault)

    # Threads

    def adopt_thread(self):
        """Prepare a thread of ours. It must go on whatever happens, since tasks wait for it."""
        try:
            self.backend.adopt_thread()
        except Exception as error:
            self.mishap("preparing a thread", error)

    def serve(self, int stream):
        """Run jobs until the engine stops, or this thread is one too many."""
        cdef Worker worker
        cdef Job job
        cdef bint needed = True
        worker.stream = stream
        try:
            while needed:
                while self.native.get().take_job(worker, job):
                    if job.hire:
                        self.workers.hire_spare()
                    if job.node:
                        self._run(job)
                    self.deliver()
                with nogil:
                    needed = self.native.get().rest(worker)
        except BaseException:
            self.abandon(ABORTED)  # Nobody could catch it, and the job would never end.
            raise

    def excuse(self):
        """Note that a worker that was asked for could not be started."""
        self.native.get().excuse()

    def advance(self):
        """Like `poll`, for a back end's own thread, on which no finalizer should run."""
        self.native.get().poll()

    def attend(self):
        with nogil:
            self.native.get().attend()

    def pause(self):
        cdef bint running
        with nogil:
            running = self.native.get().pause()
        return running

    # Looking in

    def snapshot(self):
        cdef Snapshot look
        if not self.forked:
            look = self.native.get().snapshot()
            if self.on_change is None:  # Which looks at each delivery.
                self.deliver()
        return Look(
            look.counts.records, look.counts.waits, look.counts.queries, look.live, look.waiting,
            look.working, look.activity, look.in_flight, look.attended,
        )

    def explain(self, Future future not None):
        """Return the stages of a future and of those that hold it up, down to the root."""
        cdef vector[CStage] found
        cdef list kept = []
        cdef size_t at, place
        if self.fault is None:
            found = self.native.get().explain(future.ticket)
        # The tickets last until the next delivery, which a collection could set off.
        for at in range(found.size()):
            for place in range(found[at].waits.size()):
                kept.append(future_of(found[at].waits[place].ticket))
        stages = []
        for at in range(found.size()):
            waits = [_wait_of(found[at].waits[place]) for place in range(found[at].waits.size())]
            state, work = _STATES[<uint8_t>found[at].state], <uint8_t>found[at].work
            where = found[at].stream, <uint8_t>found[at].priority
            stages.append(Stage(future_of(found[at].ticket), state, work, *where, waits))
        return stages

    def validate(self):
        self.native.get().validate()

    def start_trace(self, Py_ssize_t length, annotate):
        """`annotate(future, begins)` is called around each step's driver calls. One serves all."""
        global _annotate
        if self._spans is None:
            self._spans = deque(maxlen=length)
        _annotate = annotate or _annotate
        if not self.forked:
            self.native.get().trace(True, NULL)
            if annotate is not None:
                self.native.get().trace(True, _call_annotator)

    def stop_trace(self):
        if not self.forked:
            self.native.get().trace(False, NULL)

    def spans(self):
        """Return each one's number, name, stream, start, end, whom it waited for, and priority."""
        self.deliver()
        shifts, spans = {-1: -self._origin}, []
        for number, name, stream, start, end, *rest in list(self._spans or ()):
            if stream not in shifts:
                offset = 0 if self.forked else self.native.get().clock_offset(stream)
                shifts[stream] = offset - self._origin
            shift = shifts[stream]
            spans.append((number, name, stream, start + shift, end + shift, *rest))
        return spans

    # The end

    def stop(self, bint wait):
        """End the engine's threads. With `wait`, all but those that poll have ended after this."""
        with nogil:
            self.native.get().stop(wait)
        if wait:
            self.workers.join()

    def bury(self):
        """Let go of all that is left, once nothing runs any more."""
        cdef Future future
        self.native.get().bury()
        self.deliver()
        for future in self._remains:
            future._payload = future.groups = None
        self._remains = []
        self.on_change = None
        # A failure's traceback may hold an export, which would then hold us, and so for ever.
        self.poisons.clear()
        self._raised.clear()

    def disinherit(self):
        """In a forked child, which has none of the threads: refuse everything."""
        cdef Future future
        self.forked = True
        self.fault = None
        self.ledger = Ledger(self._chores)
        for future in self._held():
            future.waiters = None  # They would wake the parent's loop.
        reason = "the scheduler came through fork(), which no GPU driver survives"
        error = RuntimeError(f"{reason}; start processes with spawn")
        self._end_all(Failure("fork", error, seen=True))
