"""Exit, fork and Ctrl-C, each in a process of its own."""

import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests import standin
from tests.rig import Rig
from tests.support import require_module

pytestmark = pytest.mark.on("cpu", "sim", "cuda", "hip", "gpu")

PRELUDE = """
import os, signal, sys, threading, warnings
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
