# An engine's streams, and its edges to other libraries'.

from libc.stdint cimport uint8_t

from streamsched._plan cimport Role

cdef tuple _ROLES = ("compute", "upload", "download", "copy", "priority", "ordered")


cdef class Streams:
    def __init__(self, Engine engine not None):
        self._engine, self._native = engine, engine.native.get()

    def add(self, int device, str role, stream):
        """Return the number by which steps name a stream, which the caller keeps."""
        cdef uint8_t index = _ROLES.index(role)
        return self._native.add_stream(device, <Role>index, self._engine.driver.stream_of(stream))

    def set_urgent(self, int stream):
        """Keep a stream, from now on, for the high-priority work of its device."""
        if self._engine.fault is None:
            self._native.set_urgent(stream)

    def use_external(self, int device, stream):
        """Return the number by which one step, which keeps it, names another library's stream."""
        return self._native.use_external(device, self._engine.driver.stream_of(stream))

    def handoff(self, what, int device, stream):
        """Make a stream wait for a future that is issued, or for the blockers of an access."""
        cdef Status status
        cdef void* handle = self._engine.driver.stream_of(stream)
        if self._engine.fault is not None:
            return
        if isinstance(what, Future):
            status = self._native.handoff((<Future>what).ticket, device, handle)
        else:
            access = <Access?>what
            status = self._native.handoff(access.native, device, handle)
        self._engine.deliver()
        self._engine.driver.check(status)

    def borrow(self, int device):
        """Keep steps off a stream of a device, and return its number."""
        cdef Engine engine = self._engine
        cdef int stream = self._native.borrow(device) if engine.fault is None else -1
        engine.deliver()
        if stream < 0:
            engine.abandon(ABORTED)
            raise engine.failures.see(engine.fault)
        return stream

    def give_back(self, int stream):
        if self._engine.fault is None:
            self._native.give_back(stream)
            self._engine.deliver()

    def is_lane_busy(self, int device):
        return self._native.is_lane_busy(device)

    def hold(self, bint on):
        """Keep steps off them, until as many holds have been lifted."""
        if self._engine.fault is None:
            self._native.hold(on)

    def are_idle(self, bint with_functions):
        return self._engine.fault is not None or self._native.are_streams_idle(with_functions)
