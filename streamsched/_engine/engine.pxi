# The engine's calls. engine.h has the rules.

cimport cython
from libc.stdint cimport uint8_t

from streamsched._engine.core cimport Blockers, CStage, CWait, Interpreter, Snapshot, Work
from streamsched._engine.core cimport extension as _EXTENSION

import time
from collections import namedtuple


cdef extern from *:
    """
    // PyGILState_Check says yes to every thread once there has been a second interpreter.
    static void* streamsched_release_gil() {
        PyThreadState* own = PyGILState_GetThisThreadState();
        return own && own == __Pyx_PyThreadState_Current ? PyEval_SaveThread() : nullptr;
    }
    static void streamsched_acquire_gil(void* state) {
        PyEval_RestoreThread(static_cast<PyThreadState*>(state));
    }
    """
    void* _release_gil "streamsched_release_gil"() noexcept nogil
    void _acquire_gil "streamsched_acquire_gil"(void*) noexcept nogil


Look = namedtuple(
    "Look", "records waits queries live waiting working activity in_flight attended"
)
#: `stream` is `ANY_STREAM` while it has no event, and `future` may then be `None`.
Blocker = namedtuple("Blocker", "future stream external")
#: As in explain.h, with names for the state and the reason.
Stage = namedtuple("Stage", "future state work stream priority waits")
Wait = namedtuple("Wait", "future reason bytes whole")

cdef tuple _STATES = ("waiting", "ready", "running", "issued", "skipped")
cdef tuple _REASONS = ("reads", "writes", "order", "turn", "object", "lane")


@cython.final
cdef class _Callback(Waiter):
    cdef object function

    cdef int wake(self, object chores) except -1:
        chores.append(self.function)
        return 0


cdef object _wait_of(CWait& wait):
    spans = (wait.bytes.start, wait.bytes.stop), (wait.whole.start, wait.whole.stop)
    return Wait(future_of(wait.ticket), _REASONS[<uint8_t>wait.reason], *spans)


cdef class Engine(Completions):
    """Runs steps in an order equal to program order. Any thread may call it."""

    def __init__(self, backend):
        cdef Interpreter interpreter
        interpreter.release, interpreter.acquire = _release_gil, _acquire_gil
        self.backend = backend
        self.driver = backend.native
        self.native.reset(new CEngine(self.driver.native, interpreter))
        self.streams, self.tracing, self.threads = Streams(self), Tracing(self), Threads(self)

    # Tasks

    def submit(self, str name not None, steps, after=(), priority=None):
        """Run steps of our own, which are no task of the user's. A job's have its priority."""
        cdef Row row = new_row(self.driver, name)
        cdef Future future = Future(name)
        row.extend(steps)
        row.after = tuple(after)
        future.ticket.priority = _priority if priority is None else <Priority><uint8_t>priority
        self.start(future, row)
        self.deliver()
        return future

    cdef int start(self, Future future, Row row) except -1:
        """Submit a row, which uses it up. It runs no Python code once the row is in."""
        cdef vector[Ticket*] tickets
        cdef CStep* steps = row.native.begin()
        cdef size_t count = row.native.size()
        if not count:
            raise ValueError("a task has at least one step")
        if self.fault is None:
            if self._expired:
                self.expire()
            future.device = steps[0 if steps[0].work != Work.host else count - 1].device
            future._payload, future.value = row.payload, row.value
            for other in row.after:
                tickets.push_back(&(<Future?>other).ticket)
            row.submitted = self.native.get().submit(future.ticket, steps, count, tickets)
            if row.submitted:
                return self.hold(future)
            if self.native.get().is_drained():
                raise ClosedError("the scheduler is closed")
            self.deliver()
            self.abandon(ABORTED)  # If another thread is ending it, and has not said why yet.
        raise self.failures.see(self.fault)

    cpdef int extend(self, Future future, Row row) except -1:
        """From a function that the join at a task's end follows: put a row's steps before that."""
        cdef Payload payload = row.payload
        if future.finished:
            return 0
        if row.value is not None:
            future.value = row.value
        if payload is not None:
            if future._payload is None:
                future._payload = Payload.__new__(Payload)
            self.held_bytes += payload.nbytes
            future._payload.add(payload)
            for index, function in (payload._functions or {}).items():
                future._payload.set_function(_EXTENSION + index, function)
        if row.native.size():
            self.native.get().extend(future.ticket, row.native.begin(), row.native.size())
        return 0

    def settle(self, futures, values, Failure failure=None):
        """End promises, each with its value or all with a failure."""
        cdef Future future
        for future, value in zip(futures, values):
            if future.finished:
                continue
            future.value = value
            if failure is not None:
                self._raised[future] = failure
            if not self.native.get().settle(future.ticket, failure is not None):
                self._raised.pop(future, None)
        self.deliver()

    def running(self):
        """Return the future whose function this thread is in."""
        return <Future>_running if _running else None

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
            future._payload.add((thing,))

    # Memory

    def blockers(self, Access access not None):
        """Return those whom an access would follow, and the failure that poisons its bytes."""
        cdef Blockers found
        cdef list tasks = []
        cdef Ticket* ticket
        if self.fault is not None:
            return [], None
        self.expire()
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

    cdef int expire(self) except -1:
        """Take the poison off memory that is gone, since a new array may get the same address."""
        cdef Access access
        while self._expired:
            access, task = self._expired.pop()
            self.native.get().expire(access.native.place.get()[0], task)
        return 0

    def bound(self, int device):
        """Return a context for driver calls on a device, which closing waits for or refuses."""
        cdef _Bound bound = _Bound.__new__(_Bound)
        bound.engine, bound.device = self, device
        return bound

    # Waiting

    cdef bint watch(self, Future future, Waiter waiter) except -1:
        """Have a waiter woken when a future finishes. False if it already has."""
        if not future.finished and not self._detached:
            if not self.native.get().watch(future.ticket, waiter.waker):
                self.deliver()
        if future.finished:
            return False
        if future.waiters is None:
            future.waiters = {}
        future.waiters[waiter] = None
        return True

    cdef int unwatch(self, Future future, Waiter waiter) except -1:
        if future.waiters is not None and future.waiters.pop(waiter, False) is None:
            if not self._detached:
                self.native.get().unwatch(future.ticket, waiter.waker.get())
        return 0

    def when_finished(self, Future future not None, function):
        """Have a function called, now or on any thread. It must neither block nor raise."""
        cdef _Callback callback = _Callback.__new__(_Callback)
        callback.function = function
        if not self.watch(future, callback):
            function()

    cdef bint is_quiet(self) except -1:
        """Whether work is in flight with no waiter and no job, so no thread of ours is awake."""
        if self.fault is not None:
            return False
        cdef Snapshot look = self.native.get().snapshot()
        return look.in_flight and not look.waiting and not look.working

    def signal(self, Future future not None):
        """Finish a future that was never submitted."""
        self.native.get().signal(future.ticket)
        self._finish(future)
        self.deliver()

    def next_finished(self):
        """Return a future that finishes when any other does, or has just done."""
        cdef Future future = self._next
        if future is None or future.finished:
            future = self._next = Future("the next task")
            if self.fault is None and self.native.get().finish_with_next(future.ticket):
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

    cpdef object outcome(self, Future future):
        """Return a finished future's value, or raise its error."""
        if future._failure is None:
            return future.value
        raise self.failures.error_of(future)

    # Looking in

    def snapshot(self):
        cdef Snapshot look
        if not self._detached:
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

    # The end

    def refuse_calls(self):
        """Let nobody into `bound` any more, and wait for those who are in it."""
        self._refuses_calls = True
        while self._callers:
            time.sleep(0.001)

    def release(self):
        """Let go of all that is left, once nothing runs any more."""
        cdef Future future
        self.native.get().release()
        self.deliver()
        for future in self._remains:
            future._payload = future.groups = None
        self._remains = []
        self.on_change = None
        # A failure's traceback may hold an export, which would then hold us, and so for ever.
        self.failures.poisons.clear()
        self._raised.clear()

    def after_fork(self):
        """In a forked child, which has none of the threads: refuse everything."""
        cdef Future future
        self.forked = self._detached = True
        self.fault = None
        self.failures = Failures(self)
        for future in self._held():
            future.waiters = None  # They would wake the parent's loop.
        reason = "the scheduler came through fork(), which no GPU driver survives"
        error = RuntimeError(f"{reason}; start processes with spawn")
        self._end_all(Failure("fork", error, seen=True))


@cython.final
cdef class _Bound:
    cdef Engine engine
    cdef int device
    cdef object binder, previous

    def __enter__(self):
        if self.engine._refuses_calls:
            raise ClosedError("the scheduler is closed")
        # With no Python call, no interrupt can leave the caller on our device.
        self.binder = self.engine.driver if self.engine.driver.is_native else self.engine.backend
        self.engine._callers += 1
        try:
            self.previous = self.binder.bind(self.device)
        except BaseException:
            self.engine._callers -= 1
            raise

    def __exit__(self, kind, error, traceback):
        try:
            self.binder.unbind(self.previous)
        finally:
            self.engine._callers -= 1
