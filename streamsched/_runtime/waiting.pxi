# Awaiting a future, on an event loop or in `run_blocking`, and waking either from any thread.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libcpp.memory cimport shared_ptr

import asyncio
import os
import sys
import threading
import weakref
from collections import deque
from contextlib import suppress
from functools import partial
from time import thread_time

from anyio.lowlevel import checkpoint, current_token

from streamsched._engine.core cimport CEngine, Waker
from streamsched._engine.native cimport Waiter


cdef extern from "_runtime/wakers.h" namespace "streamsched" nogil:
    cppclass PipeWaker(Waker):
        PipeWaker(int, int) except +
        void reset()

    cppclass Latch(Waker):
        bint wait(double)

    double _now "streamsched::seconds_now"()
    void doze(CEngine&, Latch&, double, bint) except +


cdef extern from *:
    """
    static thread_local double streamsched_deadline = 0;
    """
    # That of the `run_blocking` which this thread is in, or else 0.
    double _deadline "streamsched_deadline"


#: Seconds of polling between turns of the loop before a waiter sleeps. Waking a thread and then
#: the loop takes about as long.
cdef double _SPIN = 80e-6
#: A loop whose turns take longer is busy. Being woken would take two of them, and looking after
#: each costs next to nothing, so a few waiters do that.
cdef double _SLOW_TURN = 500e-6
cdef int _MAX_SPINNERS = 4
#: A blocked thread polls for this long. From then on, being woken by the monitor adds only
#: a few percent to the wait.
cdef double _DOZE = 5e-3
#: After that it looks for Ctrl-C this often. It never sleeps in the driver, where it could not.
cdef double _SLEEP = 0.05

cdef object _running_loop = asyncio._get_running_loop
# Python 3.11 has `current_task` only in Python, around this lookup.
cdef object _asyncio_task = (
    asyncio.current_task if sys.version_info >= (3, 12) else asyncio.tasks._current_tasks.get
)
cdef object _wakeups = weakref.WeakKeyDictionary()


@cython.final
cdef class Wakeup:
    """Runs callbacks on one loop, with one wake-up for however many are waiting.

    With no loop, it runs them on the blocked thread that made it.
    """

    cdef object __weakref__
    cdef shared_ptr[Waker] _waker
    cdef object _loop
    cdef bint _is_trio
    cdef bint _answering
    cdef object _callbacks
    #: How many sleep here for each engine.
    cdef dict _engines

    def __init__(self, loop):
        self._callbacks = deque()
        self._engines = {}
        if loop is None:
            self._waker.reset(new Latch())
            return
        self._is_trio = hasattr(loop, "run_sync_soon")
        self._loop = weakref.ref(loop)
        if os.name == "posix":
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            self._waker.reset(new PipeWaker(reader, writer))
            if self._is_trio:
                sys.modules["trio"].lowlevel.spawn_system_task(_listen, reader, self.answer)
            else:
                loop.add_reader(reader, self.answer)

    def post(self, callback):
        self._callbacks.append(callback)
        if self._waker:
            self._waker.get().wake()
        else:
            self._ask_loop()

    def answer(self):
        if self._waker and self._loop is not None:
            (<PipeWaker*>self._waker.get()).reset()
        try:
            self._answering = True
            try:
                for engine in list(self._engines):
                    (<Engine>engine).deliver()
            finally:
                self._answering = False
            for _ in range(len(self._callbacks)):
                self._callbacks[0]()
                self._callbacks.popleft()  # No sooner, so that an interrupt loses nothing.
        except BaseException:
            self.post(int)
            raise

    def _ask_loop(self):
        if (loop := self._loop()) is not None:
            with suppress(RuntimeError):  # The loop is closed, and its waiters are gone.
                (loop.run_sync_soon if self._is_trio else loop.call_soon_threadsafe)(self.answer)


cdef int _count(dict counts, Engine engine, int change) except -1:
    cdef Py_ssize_t count = counts.pop(engine, 0) + change
    if count:
        counts[engine] = count
    return 0


async def _listen(reader, answer):
    while True:
        await sys.modules["trio"].lowlevel.wait_readable(reader)
        answer()


cdef Wakeup _wakeup_of(object loop):
    wakeup = _wakeups.get(loop)
    if wakeup is None:
        wakeup = _wakeups[loop] = Wakeup(loop)
    return wakeup


cdef object _asyncio_loop():
    """Return the loop if this is an asyncio task. Trio may be a guest of such a loop."""
    loop = _running_loop()
    return loop if loop is not None and _asyncio_task(loop) is not None else None


@cython.final
cdef class _Sleeper(Waiter):
    cdef Wakeup wakeup
    #: A future of asyncio's, an event of trio's, or for a blocked thread nothing.
    cdef object signal

    cdef int wake(self, object chores) except -1:
        cdef Wakeup wakeup = self.wakeup
        wakeup._callbacks.append(self)
        if not self.waker:
            chores.append(wakeup._ask_loop)
        elif not wakeup._answering:
            self.waker.get().wake()
        return 0

    def __call__(self):
        if self.wakeup._is_trio:
            self.signal.set()
        elif self.signal is not None and not self.signal.done():
            self.signal.set_result(None)


@cython.final
cdef class _Turn:
    """What `asyncio.sleep(0)` comes to."""

    def __await__(self):
        return iter((None,))


cdef _Turn _TURN = _Turn()


cdef object _checkpoint(object loop):
    return checkpoint() if loop is None else _TURN


async def _sleep(Engine engine, Future future, loop):
    cdef _Sleeper sleeper = _Sleeper.__new__(_Sleeper)
    cdef Wakeup wakeup = _wakeup_of(loop or current_token().native_token)
    sleeper.wakeup, sleeper.waker = wakeup, wakeup._waker
    sleeper.signal = sys.modules["trio"].Event() if loop is None else loop.create_future()
    _count(wakeup._engines, engine, 1)
    try:
        if engine.watch(future, sleeper):
            if engine.on_change is not None:
                engine.on_change(wakeup)
            await (sleeper.signal.wait() if loop is None else sleeper.signal)
        else:
            await _checkpoint(loop)
    finally:
        engine.unwatch(future, sleeper)
        _count(wakeup._engines, engine, -1)


async def _spin(Engine engine, Future future, loop, double patience):
    cdef double turned = _now(), deadline = turned + patience, used = -1, before
    engine.spinners += 1
    try:
        while True:
            await _checkpoint(loop)
            engine.poll()
            if future.finished:
                return
            before, turned = turned, _now()
            if turned - before > _SLOW_TURN:
                # It may only have waited for the GIL, or for a core.
                before, used = used, thread_time()
                if used - before < _SLOW_TURN / 2:
                    return
            elif turned > deadline:
                return
    finally:
        engine.spinners -= 1


cdef int _block(Engine engine, Future future) except -1:
    cdef _Sleeper sleeper = _Sleeper.__new__(_Sleeper)
    cdef Wakeup wakeup = Wakeup(None)
    cdef Latch* latch = <Latch*>wakeup._waker.get()
    cdef double left
    sleeper.wakeup, sleeper.waker = wakeup, wakeup._waker
    if future._runtime is not None:
        future._runtime.refuse_function()
    try:
        if engine.watch(future, sleeper) and future.ticket.number and engine.driver.is_native:
            _doze(engine, latch)
        while True:
            engine.poll()
            if future.finished:
                return 0
            left = _deadline - _now()
            if left <= 0:
                raise TimeoutError(f"{future._name} has not ended in time")
            if engine.on_change is not None:
                engine.on_change(wakeup)
            with nogil:
                latch.wait(min(left, _SLEEP))
            PyErr_CheckSignals()
            wakeup.answer()
    finally:
        engine.unwatch(future, sleeper)
        wakeup._callbacks.clear()


cdef int _doze(Engine engine, Latch* latch) except -1:
    cdef CEngine* native = engine.native.get()
    cdef double seconds = min(_DOZE, _deadline - _now())
    cdef bint spins = not engine.backend.copies_pageable
    if not engine.spinners:
        engine.spinners += 1
        try:
            with nogil:
                doze(native[0], latch[0], seconds, spins)
        finally:
            engine.spinners -= 1
    return 0


async def wait(Engine engine not None, Future future not None, bint claim=False):
    """Return when a future has finished; on a loop, after at least one checkpoint.

    With `claim`, return its value or raise its error.
    """
    cdef Py_ssize_t spinners
    loop = _asyncio_loop()
    cdef bint counts = claim and future.claims < 0xFFFF
    future.claims += counts
    try:
        spinners = engine.spinners
        if _deadline:
            if not future.finished:
                _block(engine, future)
        elif future.finished or spinners >= _MAX_SPINNERS:
            await _checkpoint(loop)
        # With other waiters about, the threads are awake already. One that reports needs the GIL.
        elif engine.on_change is None and not engine.driver.reports and engine.is_quiet():
            await _spin(engine, future, loop, 0 if spinners else _SPIN)
        else:
            await _sleep(engine, future, loop)  # A checkpoint, even if it has finished just now.
        if not future.finished:
            await _sleep(engine, future, loop)
    except BaseException:
        future.claims -= counts
        if claim:
            engine.failures.give_up([future])
        raise
    future.claims -= counts
    return engine.outcome(future) if claim else None


@cython.binding(True)
def await_task(Future self):
    """`Task.__await__`."""
    if not self.counted:
        raise RuntimeError(f"{self._name} was captured, not run; await sched.replay(graph)")
    return wait((<RuntimeBase>self._runtime).engine, self, True).__await__()


async def wait_for_all(Engine engine not None, futures):
    if not _deadline:
        await _checkpoint(_asyncio_loop())
    engine.poll()
    for future in reversed(futures):  # The newest tends to end last, so one wake-up is enough.
        if not (<Future?>future).finished:
            await wait(engine, future)


def run_blocking(awaitable, double seconds=INFINITY):
    """Run something that awaits only `wait`, which then blocks, and may raise `TimeoutError`."""
    global _deadline
    cdef double outer = _deadline
    steps = awaitable.__await__()
    _deadline = _now() + seconds
    try:
        next(steps)
    except StopIteration as end:
        return end.value
    finally:
        _deadline = outer
    steps.close()
    raise TypeError("block cannot run what needs an event loop; await only tasks and the scheduler")


def call_unblocked(function):
    """Call code that may run an event loop of its own, from inside `run_blocking`."""
    global _deadline
    cdef double outer = _deadline
    _deadline = 0
    try:
        return function()
    finally:
        _deadline = outer


def is_blocking():
    return _deadline != 0


cdef object _task_identifier():
    """Return a function that returns this thread's running async task, if it is in one."""
    loop = _asyncio_loop()
    if loop is not None:
        return partial(_asyncio_task, loop)
    trio = sys.modules.get("trio")
    if trio is not None:
        with suppress(RuntimeError):
            trio.lowlevel.current_task()
            return trio.lowlevel.current_task
    return None


def current_caller():
    """Return this thread's running async task, or else the thread."""
    loop = _running_loop()
    if loop is not None and (task := _asyncio_task(loop)) is not None:
        return task
    identify = _task_identifier()
    return threading.current_thread() if identify is None else identify()
