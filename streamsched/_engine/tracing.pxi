# Timing an engine's steps.

from libcpp cimport bool as cbool

from collections import deque

cdef object _annotate = None


cdef void _call_annotator(Ticket* ticket, cbool begins) noexcept with gil:
    _annotate(future_of(ticket), begins)


cdef class Tracing:
    def __init__(self, Engine engine not None):
        self._engine, self._origin = engine, engine.driver.native.get().now()

    def start(self, Py_ssize_t length, annotate):
        """`annotate(future, begins)` is called around each step's driver calls. One serves all."""
        global _annotate
        cdef Engine engine = self._engine
        if engine._spans is None:
            engine._spans = deque(maxlen=length)
        _annotate = annotate or _annotate
        if not engine._detached:
            engine.native.get().trace(True, NULL)
            self.is_active = True
            if annotate is not None:
                engine.native.get().trace(True, _call_annotator)

    def stop(self):
        if not self._engine._detached:
            self._engine.native.get().trace(False, NULL)
            self.is_active = False

    def spans(self):
        """Return each one's number, name, stream, start, end, whom it waited for, and priority."""
        cdef Engine engine = self._engine
        engine.deliver()
        shifts, spans = {-1: -self._origin}, []
        for number, name, stream, start, end, *rest in list(engine._spans or ()):
            if stream not in shifts:
                offset = 0 if engine._detached else engine.native.get().clock_offset(stream)
                shifts[stream] = offset - self._origin
            shift = shifts[stream]
            spans.append((number, name, stream, start + shift, end + shift, *rest))
        return spans
