"""How each of the user's tasks gets in: the checks, the scope that it is in, and its submission."""

cimport cython
from cpython.contextvars cimport get_value
from cpython.pythread cimport PyThread_get_thread_ident
from libcpp.vector cimport vector

from contextvars import ContextVar

from streamsched._engine.core cimport Priority, Work, any_stream
from streamsched._engine.future cimport instantiate
from streamsched._engine.row cimport Row

from .._errors import BacklogError, ClosedError
from .waiting import task_identifier


cdef extern from *:
    """
    static thread_local void* streamsched_serving = nullptr;
    """
    # The scheduler for which this thread is running a user's function.
    void* _serving "streamsched_serving"


@cython.final
cdef class DeviceState:
    """One device of one scheduler."""

    def __init__(self, Admission context not None, int number, device, BlockCache allocator):
        self.context, self.number, self.device, self.allocator = context, number, device, allocator


cdef class Collector(Members):
    """Gathers the submissions of one async task, or else of one thread, for a group or a capture.

    Tasks started inside the block inherit the scope, even past its end, hence the owner.
    """

    def __init__(self, bint children=False):
        self._open, self._children = True, children
        self._thread, self._current = PyThread_get_thread_ident(), task_identifier()
        if self._current is not None:
            self._owner = self._current()

    def close(self):
        self._open, self._owner, self._current = False, None, None

    cpdef bint is_mine(self) except -1:
        if self._children or not self._open:
            return self._open
        if self._thread != PyThread_get_thread_ident():
            return False
        try:
            return self._current is None or self._current() is self._owner
        except RuntimeError:  # A callback of the loop's, outside any task.
            return False


@cython.final
cdef class Scope:
    """The `with` blocks that an async task is in. `chosen` says whether `on` named the device."""

    def __init__(self, DeviceState state not None):
        self.state, self.stream, self.groups = state, any_stream, ()
        self.priority = <int>Priority.normal

    def on(self, DeviceState state not None, int stream=any_stream):
        cdef Scope scope = _copy(self)
        scope.state, scope.stream, scope.chosen = state, stream, True
        return scope

    def off_stream(self):
        return self if self.stream == any_stream else self.on(self.state)

    def at_priority(self, int priority):
        cdef Scope scope = _copy(self)
        scope.priority = priority
        return scope

    def bare(self):
        """Return it without its groups and its capture."""
        cdef Scope scope = _copy(self)
        scope.groups, scope._capture = (), None
        return scope

    def within(self, Scope outer not None):
        """Return it with another's groups and priority."""
        cdef Scope scope = _copy(self)
        scope.groups, scope.priority = outer.groups, outer.priority
        return scope

    def in_group(self, Collector group not None):
        cdef Scope scope = _copy(self)
        scope.groups = (*self.collecting(), group)
        return scope

    def in_capture(self, Collector capture not None):
        cdef Scope scope = _copy(self)
        scope._capture = capture
        return scope

    def misplaced(self, name, device):
        """Return the error for a task whose arrays are not on the device of the scope's stream."""
        return ValueError(
            f"{name}: its arrays are on {self.state.context.states[device].device}, but "
            f"sched.on() names a stream of {self.state.device}"
        )

    @property
    def capture(self):
        return self.capturing()

    cdef tuple collecting(self):
        """Return the groups that take what the caller submits."""
        for group in self.groups:
            if not (<Collector>group).is_mine():
                return tuple([one for one in self.groups if one.is_mine()])
        return self.groups

    cdef Collector capturing(self):
        return self._capture if self._capture is not None and self._capture.is_mine() else None


cdef Scope _copy(Scope scope):
    cdef Scope twin = Scope.__new__(Scope)
    twin.state, twin.stream, twin.chosen = scope.state, scope.stream, scope.chosen
    twin.groups, twin._capture, twin.priority = scope.groups, scope._capture, scope.priority
    return twin


cdef class Admission:
    """Any thread may use it, unless it is running one of this scheduler's functions."""

    def __init__(self, Engine engine not None, first, max_pending, bint check, task_type):
        self.engine, self.check, self._task_type = engine, check, task_type
        self._max_pending = min(max_pending, 1 << 62)
        self.scopes = ContextVar("streamsched scope", default=Scope(first))

    @property
    def scope(self):
        return self.current()

    cdef Scope current(self):
        return get_value(self.scopes)

    cpdef Scope admit(self, str live_call=None):
        """Refuse a task that cannot be taken, and return the caller's scope.

        `live_call` names one that a capture cannot take.
        """
        cdef Engine engine = self.engine
        cdef Scope scope = self.current()
        if live_call is not None and scope._capture is not None:
            self.refuse_capture(live_call)
        self.require_usable()
        if engine.pending >= self._max_pending:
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
        if self.closed and not self.engine.forked:
            raise ClosedError("the scheduler is closed")
        if self.engine.fault is not None:
            raise self.engine.seen(self.engine.fault)

    cpdef int require_usable(self) except -1:
        if self.closed or self.engine.fault is not None:
            self.require_open()
        return self.refuse_function()

    cpdef int refuse_function(self) except -1:
        if _serving == <void*>self:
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
        try:
            return function(*args, **kwargs)
        finally:
            _serving = outer

    def submit(self, str name not None, Row row not None, Scope scope not None, tuple after, value):
        """Submit one of the user's tasks, whose result is `value` unless a function returns one."""
        cdef vector[CStep] steps = row.steps
        cdef Future task = self.start(name, steps.data(), steps.size(), row, scope, after)
        task.value = value
        self.engine.deliver()
        return task

    cdef Future start(
        self, str name, CStep* steps, size_t count, Payload payload, Scope scope, tuple after
    ):
        """Submit one of the user's tasks, moving from the steps. The caller delivers."""
        cdef Future task = instantiate(self._task_type)
        task._name, task._context, task._payload, task.counted = name, self, payload, True
        task.ticket.priority = <Priority>scope.priority
        if scope.stream != any_stream:
            _pin(name, steps, count, scope)
        if scope.groups:
            task.groups = scope.collecting()
        self.engine.start(task, steps, count, after)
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
