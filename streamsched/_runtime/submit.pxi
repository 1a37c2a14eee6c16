# The one way in for the user's tasks: admission, then the stages in their order, then the engine.

cimport cython
from cpython.contextvars cimport get_value

from streamsched._engine.core cimport CStep, Priority, Work, any_stream
from streamsched._engine.native cimport instantiate, new_row

import time
import weakref
from contextvars import ContextVar

from .._errors import BacklogError, ClosedError
from .._memory import pacing


cdef extern from *:
    """
    static thread_local void* streamsched_serving = nullptr;
    static thread_local void* streamsched_admitted = nullptr;
    static thread_local int streamsched_submitting = 0;
    """
    # The scheduler for which this thread is running a user's function.
    void* _serving "streamsched_serving"
    # The scheduler for which it is submitting the work of a task that was admitted earlier.
    void* _admitted "streamsched_admitted"
    int _submitting "streamsched_submitting"


cdef class Planner:
    """Checks the arguments of one kind of call, and builds its row. It changes nothing else."""

    cpdef plan(self, Row row, Scope scope, tuple arguments):
        raise NotImplementedError


@cython.final
cdef class _Epoch:
    """Lives while a row that was looked up among some set of mirrors is on its way in."""


cdef class RuntimeBase:
    """Any thread may use it, unless it is running one of this scheduler's functions."""

    def __init__(self, Engine engine not None, first, max_pending, bint check, task_type):
        self.engine, self.check, self._task_type = engine, check, task_type
        self._max_pending = min(max_pending, 1 << 62)
        self.scopes = ContextVar("streamsched scope", default=Scope(first))
        self.mirrored, self._epoch = RegionSet(), _Epoch()

    def __del__(self):
        if not self.closed and self.ending is not None:
            self.end("dropped")

    def end(self, str reason):
        """Stop admitting, and start the ending. No interrupt can strike in this."""
        if not self.closed:
            self.closed, self.ending.held = True, self
            self.ending.reasons.put(reason)

    @property
    def scope(self):
        return self.current()

    cdef Scope current(self):
        cdef Scope scope = get_value(self.scopes)
        while scope._successor is not None:
            scope = scope._successor
        return scope

    # Each of these has a twin for Python. A `cpdef` method would be looked up on every call.

    def admit(self, str live_call=None):
        return self._admit(live_call)

    def require_usable(self):
        self._require_usable()

    def refuse_function(self):
        self._refuse_function()

    def row(self, str name not None):
        return self._row(name)

    def submit(self, Row row not None, Scope scope not None):
        return self._submit(row, scope)

    cdef Scope _admit(self, str live_call=None):
        """Refuse a task that cannot be taken, and return the caller's scope.

        `live_call` names one that a capture cannot take.
        """
        cdef Engine engine = self.engine
        cdef Scope scope = self.current()
        if live_call is not None and scope._capture is not None:
            self.refuse_capture(live_call)
        self._require_usable()
        if engine.pending >= self._max_pending and _admitted != <void*>self:
            engine.poll()
            if engine.pending >= self._max_pending:
                raise BacklogError(
                    f"{engine.pending} tasks are unfinished, which is max_pending; "
                    f"await sched.wait_for_capacity() before submitting"
                )
        return scope

    def refuse_capture(self, str call):
        if self.current().capturing() is not None:
            taken = "launches, copies, fills and functions"
            raise RuntimeError(f"{call} cannot be captured: a graph takes {taken}")

    def require_open(self):
        if self.closed and not self.engine.forked and _admitted != <void*>self:
            raise ClosedError("the scheduler is closed")
        if self.engine.fault is not None:
            raise self.engine.failures.see(self.engine.fault)

    cdef int _require_usable(self) except -1:
        if self.closed or self.engine.fault is not None:
            self.require_open()
        return self._refuse_function()

    cdef int _refuse_function(self) except -1:
        if self._functions and _serving == <void*>self:
            raise RuntimeError(
                "a task's function cannot submit tasks or wait for them, since they may have to "
                "wait for it; return what they need, and submit them from outside"
            )
        return 0

    def serve(self, function, tuple args not None, dict kwargs not None):
        """Call a user's function."""
        global _serving
        cdef void* outer = _serving
        _serving = <void*>self
        self._functions += 1
        try:
            return function(*args, **kwargs)
        finally:
            _serving = outer
            self._functions -= 1

    def as_admitted(self, function):
        """Call what submits the work of earlier tasks. Neither closing nor a backlog refuses it."""
        global _admitted
        cdef void* outer = _admitted
        _admitted = <void*>self
        try:
            return function()
        finally:
            _admitted = outer

    cdef Row _row(self, str name):
        cdef Row row = new_row(self.engine.driver, name)
        if self.check:
            row.watch()
        return row

    cdef Future _submit(self, Row row, Scope scope):
        """Queue a row as a task, or else change nothing that a user could see."""
        cdef _Epoch epoch = self._epoch
        cdef Future task
        if self.mirrored.meets(row):
            epoch = None
            return self.mirrors.submit(row, scope)
        cdef int* depth = &_submitting
        depth[0] += 1
        try:
            task = self._start(row, scope)
        finally:
            depth[0] -= 1
        del epoch
        self.engine.deliver()
        return task

    def submit_past_mirrors(self, Row row not None, Scope scope not None):
        """The rest of `submit`, for the mirrors' stage."""
        cdef Future task = self._start(row, scope)
        self.engine.deliver()
        return task

    def wait_for_submits(self):
        """Return once every row that has missed a new mirror is in."""
        if _submitting:
            raise RuntimeError("mirror was called inside another call of the scheduler's")
        cdef _Epoch fresh = _Epoch()
        old = weakref.ref(self._epoch)
        self._epoch.next = fresh
        self._epoch = fresh
        while old() is not None:
            time.sleep(0.0001)

    cdef Future _start(self, Row row, Scope scope):
        if self.exported.meets(row):
            self.external.follow_consumers(row)
        if self.check:
            self.add_checks(row, scope)
        if scope.priority == <int>Priority.low and row.copied_bytes() > pacing.PIECE:
            row.replace(pacing.paced(row.steps(), scope.priority))
        if scope.stream != any_stream:
            _pin(row.name, row.native.begin(), row.native.size(), scope)
        cdef Future task = instantiate(self._task_type)
        task._name, task._runtime, task.counted = row.name, self, True
        task.ticket.priority = <Priority>scope.priority
        if scope.groups:
            task.groups = scope.collecting()
        self.engine.start(task, row)
        if task.groups is not None:
            for group in task.groups:
                (<Members>group).add(task)
        return task


cdef int _pin(str name, CStep* steps, size_t count, Scope scope) except -1:
    """Put a task's device work on the scope's stream."""
    cdef int stray = -1
    cdef size_t at
    cdef bint placed = False
    for at in range(count):
        if steps[at].verdict or steps[at].unordered:
            continue
        # A host job's commands go anywhere, but it keeps its place in the stream's order.
        if steps[at].work == Work.host or steps[at].device == scope.state.number:
            steps[at].stream, placed = scope.stream, True
        elif steps[at].work != Work.join:
            stray = steps[at].device
    if stray >= 0 and not placed:
        raise scope.misplaced(name, stray)
    return 0
