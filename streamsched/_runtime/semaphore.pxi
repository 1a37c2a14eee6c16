# A semaphore that any thread and any loop may share. The GIL guards it.

cimport cython

from collections import OrderedDict


@cython.final
cdef class Semaphore:
    """First come, first served. Finalizers may call `release`."""

    cdef Engine _engine
    cdef Py_ssize_t _free
    cdef object _line

    def __init__(self, Engine engine not None, free=0):
        self._engine, self._free, self._line = engine, min(free, 1 << 62), OrderedDict()

    async def acquire(self):
        cdef Future turn = Future("a turn")
        if self._free:
            self._free -= 1
            turn.finished = True
        else:
            self._line[turn] = None
        try:
            await wait(self._engine, turn)
        except BaseException:
            if self._line.pop(turn, True):
                self.release()
            raise

    def release(self):
        if not self._line:
            self._free += 1
        elif not self._engine.forked:
            self._engine.signal(self._line.popitem(last=False)[0])
