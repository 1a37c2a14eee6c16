# The `with` blocks that a task is submitted in.

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident

from streamsched._engine.core cimport Priority, any_stream


@cython.final
cdef class DeviceState:
    """One device of one scheduler."""

    def __init__(self, RuntimeBase runtime not None, int number, device, BlockCache allocator):
        self.runtime, self.number, self.device, self.allocator = runtime, number, device, allocator


cdef class Collector(Members):
    """Gathers the submissions of one async task, or else of one thread, for a group or a capture.

    Tasks started inside the block inherit the scope, even past its end, hence the owner.
    """

    def __init__(self, bint children=False):
        self._open, self._children = True, children
        self._thread, self._current = PyThread_get_thread_ident(), _task_identifier()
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

    def abandon(self, Scope outer not None):
        """End it where it cannot be unset: whoever is still in it is in `outer` from now on."""
        self._successor = outer

    def misplaced(self, name, device):
        """Return the error for a task whose arrays are not on the device of the scope's stream."""
        return ValueError(
            f"{name}: its arrays are on {self.state.runtime.states[device].device}, but "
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
