"""Random programs at the border with Python: threads, re-entry, interrupts, drops and exits.

Opening a scheduler takes as long as several programs, so a batch of them shares one. The last of
each batch leaves results in its mirrors and a failure unseen, and then ends the scheduler.
A seed fixes each thread's calls and where they are struck, but not how the threads interleave.
"""

import contextlib
import gc
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from functools import cache, partial
from pathlib import Path

import numpy as np

import streamsched as ss
from tests import standin
from tests.rig import Rig

from .actor import ACTORS, BLOCK, PATIENCE, SHAPE, SOURCE, WIDTH, Actor, Interrupt
from .disturbances import AtCollections, AtPythonCalls, Threads, in_a_signal_handler, interrupt
from .effects import Planned

#: An interrupt inside the simulator ends its scheduler, so it is not among them.
BACKENDS = ("cpu", "cuda", "hip")
DISTURBANCES = ("none", "interrupt", "signal", "finalizer", "thread")
ENDINGS = ("close", "race", "exception", "ctrl_c", "ctrl_c_in_close", "ctrl_c_in_open", "drop")

#: The most arrays that are alive at once, and the most slices that one task names.
_ARRAYS, _SLICES = 6, 2
_UNSEEN = "a failure that nobody awaited"


class Stage:
    """A scheduler, and what the actors of one program share."""

    def __init__(self, device, rng):
        spare = rng.choice((0, 0, 0, 1, 8, None))
        self.limit = None if spare is None else BLOCK * (_ARRAYS + _SLICES + spare)
        self.sched = ss.Scheduler(
            device, streams=rng.choice((None, 1, 2)), memory_limit=self.limit
        ).__enter__()
        self.kernel = ss.block(self.sched.compile(SOURCE, "mix"))
        self.host = self.mirrors = None
        self._capturing = set()

    @contextlib.contextmanager
    def capture(self):
        self._capturing.add(threading.get_ident())
        try:
            with self.sched.capture() as graph:
                yield graph
        finally:
            self._capturing.remove(threading.get_ident())

    def play(self, seed, host, disturbances):
        """Run a program until its tasks have ended, and return its actors. It flushes no more."""
        rng = random.Random(seed)
        host[...] = np.frombuffer(rng.randbytes(host.nbytes), "i4").reshape(SHAPE)
        self.host, self.mirrors = host, [self.sched.mirror(host) for _ in range(rng.randint(1, 3))]
        kind, count = rng.choice(disturbances), rng.choice((1, 1, 2, ACTORS - 1))
        # A call inside another needs room for its own slices.
        arrays = _ARRAYS - _SLICES * (kind in ("signal", "finalizer"))
        cast = count + (kind not in ("none", "interrupt"))
        actors = [Actor(self, n, random.Random(rng.random()), arrays // cast) for n in range(cast)]
        steps, together = rng.choice((2, 3, 3, 4, 6, 16)) // count + 1, threading.Barrier(count)
        if rng.random() < 0.6:  # Or most programs would end before memory is short.
            for actor in actors:
                for slot in range(actor.slots):
                    actor.allocate(slot)

        def act(actor):
            together.wait(PATIENCE)
            actor.run(steps)

        with Threads() as threads, self._disturbed(kind, rng, actors, threads):
            for actor in actors[1:count]:
                threads.start(partial(act, actor))
            act(actors[0])
        for actor in actors:
            actor.read_arrays()
        ss.block(self.sched.join(), PATIENCE)
        return actors

    def finish(self, actors):
        ss.block(self.mirrors[0].flush(), PATIENCE)
        _judge(self.host, [actor.outcomes() for actor in actors])

    def fail_unseen(self):
        running = threading.Event()

        def fail():
            running.set()
            raise Planned(_UNSEEN)

        self.sched.run_on_host(fail)
        assert running.wait(PATIENCE)

    @contextlib.contextmanager
    def _disturbed(self, kind, rng, actors, threads):
        """The first actor's calls are broken into, by an interrupt or by the last actor's."""
        intruder, turn, capturing = actors[-1], threading.Lock(), self._capturing

        def intrude():
            # A call inside a capture would rightly be recorded, and not run.
            if threading.get_ident() not in capturing and turn.acquire(blocking=False):
                try:
                    threads.guard(partial(intruder.run, 2, Actor.SUBMITS))
                finally:
                    turn.release()

        calm = actors[0].disturbance
        actors[0].disturbance = {
            "none": lambda: calm,
            "interrupt": lambda: AtPythonCalls(rng, interrupt),
            "signal": lambda: AtPythonCalls(rng, partial(in_a_signal_handler, intrude)),
            "finalizer": lambda: AtCollections(rng, intrude),
            "thread": lambda: AtPythonCalls(rng, partial(threads.cut_in, intrude)),
        }[kind]()
        if kind in ("signal", "finalizer"):
            intruder.tolerates = _refuses_reentry
        try:
            yield
        finally:
            actors[0].disturbance = calm
            # It stays taken, since garbage may be collected long after.
            assert turn.acquire(timeout=PATIENCE), "a call inside another hangs"


def _refuses_reentry(error):
    return isinstance(error, RuntimeError) and not isinstance(error, ss.Error | RecursionError)


def _judge(host, outcomes):
    for number, allowed in enumerate(outcomes):
        found = host[:, number * WIDTH :][:, :WIDTH].tolist()
        wrong = [row for row, values in enumerate(found) if values != allowed[0][row]]
        assert found in allowed, f"wrong bytes on the host: rows {wrong} of actor {number}"


def _end(stage, actors, ending, rng):
    """End the scheduler with writes in flight. Return what the host may hold, and any error."""
    sched, last, settled = stage.sched, actors[0], len(actors[0].calls)
    write, said = partial(last.run, rng.randint(1, 4), Actor.WRITES), ""
    stage.fail_unseen()
    try:
        if ending == "drop":
            write()
        elif ending == "ctrl_c_in_close":
            write()
            with AtPythonCalls(rng, interrupt, times=1):
                sched.__exit__(None, None, None)
        elif ending == "race":
            last.tolerates = lambda error: isinstance(error, ss.ClosedError)
            with Threads() as threads, sched:
                threads.start(partial(_until_closed, last))
        else:
            with sched:
                if ending == "ctrl_c":
                    last.disturbance = AtPythonCalls(rng, interrupt, times=1)
                write()
                if ending in ("ctrl_c", "exception"):
                    raise Interrupt if ending == "ctrl_c" else Planned("the block's own")
    except (Planned, Interrupt) as error:
        said = "".join(traceback.format_exception(error))
        assert isinstance(error, Interrupt) or ending != "ctrl_c", "Ctrl-C came out as another"
    for call in last.calls[settled:]:
        if call.task is None or ending == "drop":
            continue
        if ending == "ctrl_c_in_close" and not call.task.done():
            call.in_doubt = True
        elif error := call.task.exception():
            assert ending not in ("close", "race"), f"closing did not wait for a task: {error!r}"
            assert isinstance(error, ss.TaskCancelledError), repr(error)
            last.calls.remove(call)
        else:
            assert call.task.done(), "a task outlived its scheduler"
    return [actor.outcomes() for actor in actors], said


def _drop(stage, actors, rng):
    """Let go of a scheduler and its objects in any order, or leave them all to the collector."""
    kept = [stage.sched, stage.kernel, stage.mirrors, [actor.calls for actor in actors]]
    for holder in (stage, *actors):
        holder.__dict__.clear()
    rng.shuffle(kept)
    if rng.random() < 0.3:
        kept.append(kept)


def _until_closed(actor):
    with contextlib.suppress(ss.ClosedError):  # From a capture, or from slicing.
        actor.run(12, (*Actor.WRITES, ("replay", 2)))


def _open_interrupted(device, rng):
    with contextlib.suppress(Interrupt), contextlib.ExitStack() as stack:
        with AtPythonCalls(rng, interrupt, times=1):
            sched = ss.Scheduler(device).__enter__()
        stack.push(sched)


@contextlib.contextmanager
def _watched():
    """Yield what is logged. Fail on an exception that had nowhere to go, but for an interrupt."""
    logged, lost, handler = [], [], logging.Handler()
    handler.emit = lambda record: logged.append(handler.format(record))

    def note(report):
        if not issubclass(report.exc_type, Interrupt):  # Python drops one in a finalizer.
            lost.append("".join(traceback.format_exception(report.exc_value)))

    previous = sys.unraisablehook, threading.excepthook
    interval = sys.getswitchinterval()
    sys.unraisablehook = threading.excepthook = note
    sys.setswitchinterval(2e-5)  # A program is over within the usual 5 ms.
    logging.getLogger("streamsched").addHandler(handler)
    try:
        yield logged
    finally:
        logging.getLogger("streamsched").removeHandler(handler)
        sys.setswitchinterval(interval)
        sys.unraisablehook, threading.excepthook = previous
    assert not lost, lost[0]


def _threads():
    """Native ones too, where the system lists them."""
    if os.path.isdir("/proc/self/task"):
        return set(map(int, os.listdir("/proc/self/task")))
    return {thread.native_id for thread in threading.enumerate()}


def _outwait(before):
    """A dropped scheduler leaves nothing to wait on but its threads."""
    deadline, pause = time.monotonic() + PATIENCE, 0.0005
    while left := _threads() - before:
        names = [one.name for one in threading.enumerate() if one.native_id in left]
        assert time.monotonic() < deadline, f"{len(left)} threads were left behind: {names}"
        gc.collect()
        time.sleep(pause := min(2 * pause, 0.1))


@cache
def _warm_up(device):
    """Compile, and start whatever threads a driver keeps for the whole process."""
    with ss.Scheduler(device) as sched:
        x, kernel = sched.zeros(WIDTH, "i4"), ss.block(sched.compile(SOURCE, "mix"))
        sched.launch(kernel, x, 0, x, 0, grid=1, block=WIDTH)


def _play_all(device, seeds, ending, disturbances):
    rng = random.Random(f"batch {seeds[0]}")
    if ending == "ctrl_c_in_open":
        _open_interrupted(device, rng)
    stage, seed = Stage(device, rng), seeds[0]
    try:
        pinned = ss.block(stage.sched.pinned((len(seeds), *SHAPE), "i4"))
        for seed, rows in zip(seeds[:-1], pinned, strict=False):
            host = rng.choice((rows, np.empty(SHAPE, "i4")))
            stage.finish(stage.play(seed, host, disturbances))
        seed, host = seeds[-1], np.empty(SHAPE, "i4")
        actors = stage.play(seed, host, disturbances)
        pinned = rows = None
        outcomes, said = _end(stage, actors, ending, rng)
    except BaseException as error:
        error.add_note(f"In program {seed}.")
        with contextlib.suppress(Exception):
            stage.sched.__exit__(type(error), error, None)
        raise
    _drop(stage, actors, rng)
    return host, outcomes, said


def run_batch(backend, seeds, ending, disturbances=DISTURBANCES):
    """Call it on the main thread, where signal handlers run."""
    rig = Rig(backend, seed=seeds[0], mode="unkind" if seeds[0] % 3 == 0 else "async")
    _warm_up(rig.devices[0])
    before = _threads()
    try:
        with _watched() as logged:
            host, outcomes, said = _play_all(rig.devices[0], seeds, ending, disturbances)
            if ending not in ("drop", "ctrl_c_in_close"):
                _judge(host, outcomes)
            _outwait(before)
            _judge(host, outcomes)
            assert _UNSEEN in said + "".join(logged), "a failure was neither raised nor logged"
        rig.finish()
    except BaseException as error:
        error.add_note(f"To repeat: run_batch({backend!r}, {seeds}, {ending!r}, {disturbances})")
        raise


def run_to_exit(backend, seed):
    """Run a program in a process that ends with its scheduler open."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "host.npy")
        flags = ["-S"] * sys.flags.no_site
        command = [sys.executable, *flags, "-m", __name__, backend, str(seed), str(path)]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=240
        )
        try:
            assert done.returncode == 0, f"the process ended with {done.returncode}"
            _judge(np.load(path), json.loads(done.stdout))
            assert _UNSEEN in done.stderr, "a failure was not logged"
        except AssertionError as error:
            error.add_note(f"{done.stderr}To repeat: run_to_exit({backend!r}, {seed})")
            raise


def _leave_open(backend, seed, path):
    standin.watch_compilers()
    rng = random.Random(f"exit {seed}")
    stage = Stage(Rig(backend, seed, "async").devices[0], rng)
    actors = stage.play(seed, np.lib.format.open_memmap(path, "w+", "i4", SHAPE), ("none",))
    stage.fail_unseen()
    settled = len(actors[0].calls)
    actors[0].run(rng.randint(0, 3), Actor.WRITES)
    for call in actors[0].calls[settled:]:
        call.in_doubt = True
    print(json.dumps([actor.outcomes() for actor in actors]))

    def serve(sched):
        with contextlib.suppress(ss.Error, RuntimeError):
            x, host = sched.zeros(WIDTH, "i4"), np.zeros(WIDTH, "i4")
            while True:
                sched.copy(host, x)
                ss.block(sched.run_on_host(np.sum, host))

    for _ in range(rng.randint(0, 3)):
        threading.Thread(target=serve, args=[stage.sched], daemon=True).start()
    return stage


if __name__ == "__main__":
    _kept = _leave_open(sys.argv[1], int(sys.argv[2]), sys.argv[3])
