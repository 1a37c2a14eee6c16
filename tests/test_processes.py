"""Exit, fork and Ctrl-C, each in a process of its own."""

import signal
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests import standin
from tests.rig import Rig
from tests.support import require_module

pytestmark = pytest.mark.on("cpu", "sim", "cuda", "hip", "gpu")

PRELUDE = """
import contextlib, itertools, os, signal, sys, threading, warnings
import anyio, numpy as np
import streamsched as ss
from tests.rig import Rig
rig = Rig(sys.argv[1])
# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def start(backend, code, *args):
    Rig(backend)  # Skips here if something is missing.
    command = [*standin.python(), "-c", PRELUDE + textwrap.dedent(code), backend, *args]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdout=pipe, stderr=pipe, text=True
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, out, err


def test_exiting_with_work_pending_and_exports_alive_is_quiet(backend):
    code = """
    async def main():
        async with ss.Scheduler(rig.devices[0]) as closed:
            survivors = await closed.pinned(9, "int8"), closed.empty(9, "int8").__dlpack__()
        sched = ss.Scheduler(rig.devices[0])
        lab = await rig.equip(sched)
        x, big = await lab.ints(), sched.zeros(1 << 24, "int32")
        for target in [np.empty(1 << 24, "int32") for _ in range(4)] * 50:
            sched.copy(target, big)
        sched.run_on_host(threading.Event().wait)
        lab.gate().hold(x)
        sched.to_host(x)
        return survivors, lab

    kept = anyio.run(main)
    print("bye")
    """
    assert finish(start(backend, code)) == (0, "bye\n", "")


def test_a_forked_child_is_told_to_use_spawn(backend):
    code = """
    async def main():
        async with rig.open() as lab:
            x, gate = await lab.ints(), lab.gate()
            held = gate.hold(x)
            warnings.simplefilter("ignore", DeprecationWarning)
            if (child := os.fork()) == 0:
                for call in (lambda: lab.add(x, 1), held.result, lambda: lab.sched.empty(1, "i1")):
                    try:
                        call()
                    except RuntimeError as error:
                        print("spawn" in str(error), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            gate.open()
            print(await lab.values(x))

    anyio.run(main)
    """
    assert finish(start(backend, code)) == (0, "True\n" * 3 + "[1, 0, 0, 0]\n", "")


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_the_first_ctrl_c_withdraws_and_waits_and_the_second_gives_up(backend, loop):
    require_module(loop)
    code = """
    tasks = []

    def report(engine):
        # The closing thread is a waiter too.
        for word, waiters in (("waiting", 1), ("withdrawn", 2)):
            while engine.snapshot().waiting != waiters:
                threading.Event().wait(0.005)
            print(word, flush=True)

    async def main():
        async with ss.Scheduler(rig.devices[0], close_timeout=600) as sched:
            lab = await rig.equip(sched)
            tasks.append(lab.gate().hold(await lab.ints()))
            tasks.append(sched.run_on_host(int, after=tasks[0]))
            threading.Thread(target=report, args=[sched._runtime.engine]).start()
            await tasks[0]

    try:
        anyio.run(main, backend=sys.argv[2])
    except KeyboardInterrupt:
        for task in tasks:
            try:
                task.result()
            except ss.Error as error:
                print(type(error).__name__)
    """
    with start(backend, code, loop) as process:
        try:
            for line in ("waiting\n", "withdrawn\n"):
                assert process.stdout.readline() == line
                process.send_signal(signal.SIGINT)
            status, out, err = finish(process)
        finally:
            process.kill()
    assert (status, out) == (0, "ClosedError\nTaskCancelledError\n"), err


@pytest.mark.on("cpu", "cuda")
def test_ctrl_c_comes_out_of_block_while_the_work_is_held(backend):
    code = """
    with ss.Scheduler(rig.devices[0]) as sched:
        lab = ss.block(rig.equip(sched))
        task = lab.gate().hold(ss.block(lab.ints()))
        try:
            print("waiting", flush=True)
            ss.block(task)
        except KeyboardInterrupt:
            print(task.done())
        lab.open_gates()
    """
    process = start(backend, code)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "False\n", "")


@pytest.mark.on("cpu")
def test_ctrl_c_in_a_prefetching_loop_leaves_no_thread_and_no_worker(backend):
    require_module("torch")
    code = """
    import multiprocessing, time, torch
    warnings.simplefilter("ignore")
    loader = torch.utils.data.DataLoader(range(10**9), num_workers=1)
    try:
        for batch in ss.prefetch(loader, "cpu"):
            if batch == 3:
                print("training", flush=True)
    except KeyboardInterrupt:
        pass
    while any(one.name.startswith("streamsched") for one in threading.enumerate()):
        time.sleep(0.002)
    print(multiprocessing.active_children())
    """
    process = start(backend, code)
    assert process.stdout.readline() == "training\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "[]\n", "")


@pytest.mark.on("cpu")
def test_exit_does_not_wait_for_a_source_that_never_returns(backend):
    code = """
    def source():
        yield np.zeros(1)
        threading.Event().wait()

    next(batches := ss.prefetch(source(), "cpu", background=True))
    print("the end")
    """
    assert finish(start(backend, code)) == (0, "the end\n", "")


@pytest.mark.on("cpu", "cuda", "gpu")
@pytest.mark.parametrize("held", [False, True])
def test_exit_writes_mirrors_back_and_says_what_went_wrong(backend, held, tmp_path):
    code = """
    sched = ss.Scheduler(rig.devices[0])
    mirror = sched.mirror(np.lib.format.open_memmap(sys.argv[2], "w+", "int32", (4,)))
    sched.fill(mirror, 7)
    failing = sched.run_on_host(divmod, 1, 0)
    while not failing.done():
        pass
    if sys.argv[3] == "True":
        sched.fill(mirror, 8, after=sched.run_on_host(threading.Event().wait))
    """
    if held:  # The write-back stays behind the withdrawn fill, so it can only be named.
        code = code.replace("devices[0])", "devices[0], close_timeout=0.1)")
    status, _, err = finish(start(backend, code, tmp_path / "m.npy", str(held)))
    assert status == 0 and "ZeroDivisionError" in err
    if held:
        assert "changes to [0:4] were lost" in err
    else:
        assert np.load(tmp_path / "m.npy").tolist() == [7] * 4


@pytest.mark.on("sim")
def test_exit_does_not_wait_for_a_driver_call_that_hangs(backend):
    code = """
    sched, inside = ss.Scheduler(rig.devices[0]), threading.Event()
    x = sched.empty(4, "int32")
    sched._runtime.backend.fill = lambda *_: inside.set() or threading.Event().wait()
    threading.Thread(target=sched.fill, args=[x, 1], daemon=True).start()
    inside.wait()
    """
    assert finish(start(backend, code)) == (0, "", "")


@pytest.mark.on("cpu")
def test_threads_contend_safely_after_a_subinterpreter_and_through_the_exit(backend):
    code = """
    try:
        import _interpreters as interpreters
    except ImportError:
        import _xxsubinterpreters as interpreters
    interpreters.destroy(interpreters.create())
    sched, warm = ss.Scheduler("cpu"), threading.Semaphore(0)

    def serve():
        x = sched.zeros(64, "int32")
        with contextlib.suppress(ss.ClosedError):
            for turn in itertools.count():
                for _ in range(20):
                    sched.fill(x, 1)
                ss.block(sched.run_on_host(id, x))
                if turn == 100:
                    warm.release()

    for _ in range(4):
        threading.Thread(target=serve, daemon=True).start()
    for _ in range(4):
        warm.acquire()
    """
    for process in [start(backend, code) for _ in range(3)]:
        assert finish(process) == (0, "", "")
