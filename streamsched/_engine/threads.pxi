# The calls of the threads that serve an engine.

from streamsched._engine.core cimport Worker

from .workers import Workers


cdef class Threads:
    def __init__(self, Engine engine not None):
        self._engine, self._native = engine, engine.native.get()
        self.workers = Workers(self)

    def add_limiter(self, int workers, bint traced=False):
        """Return the number by which host steps share so many workers."""
        return self._native.add_limiter(workers, traced)

    def adopt(self):
        """Prepare a thread of ours. It must go on whatever happens, since tasks wait for it."""
        try:
            self._engine.backend.adopt_thread()
        except Exception as error:
            self._engine.failures.report("preparing a thread", error)

    def serve(self, int stream):
        """Run jobs until the engine stops, or this thread is one too many."""
        cdef Worker worker
        cdef Job job
        cdef bint needed = True
        worker.stream = stream
        self.adopt()
        try:
            while needed:
                while self._native.take_job(worker, job):
                    if job.hire:
                        try:
                            self.workers.hire()
                        except RuntimeError:  # Out of threads, so jobs wait for a busy one.
                            self._native.cancel_hire()
                    if job.node:
                        self._engine._run(job)
                    self._engine.deliver()
                with nogil:
                    needed = self._native.rest(worker)
        except BaseException:
            self._engine.abandon(ABORTED)  # Nobody could catch it, and the job would never end.
            raise

    def advance(self):
        """Like `Engine.poll`, for a back end's own thread, on which no finalizer should run."""
        self._native.poll()

    def attend(self):
        with nogil:
            self._native.attend()

    def pause(self):
        cdef bint running
        with nogil:
            running = self._native.pause()
        return running

    def drain(self):
        """On a thread of its own: wait until no step is left, and refuse any more."""
        with nogil:
            self._native.drain()
        self._engine.deliver()

    def stop(self, bint wait):
        """End them. With `wait`, all but those that poll have ended after this."""
        with nogil:
            self._native.stop(wait)
        if wait:
            self.workers.join()
