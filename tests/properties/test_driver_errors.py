"""Each driver call of a sample program fails in turn."""

import gc
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests import kernels
from tests.rig import Rig

# Calls that only put another's error into words, or clear it.
_UNCHECKED = ("hipPeekAtLastError", "hipGetLastError")


class Sample:
    """Opens, compiles, allocates, copies, launches, joins streams, replays and closes."""

    def __init__(self, rig):
        self.rig = rig
        self.sched = None
        self.tasks = []
        self.error = None

    async def run(self):
        try:
            async with ss.Scheduler(self.rig.devices[1], streams=2) as self.sched:
                with anyio.fail_after(60):
                    await self._work(self.sched)
        except ss.Error as error:
            self.error = "\n".join([repr(error), *getattr(error, "__notes__", ())])

    async def _work(self, sched):
        mix = await sched.compile(kernels.SOURCE, "mix")
        pinned = await sched.pinned((2, 4), "int32")
        pinned[:] = 2
        a, b, out = (sched.empty((2, 4), "int32") for _ in range(3))
        with sched.capture() as graph:
            sched.fill(b, 5)
            sched.launch(mix, out, a, b, 8, grid=1, block=8)
            sched.copy(pinned, out)
        with self.rig.driver.held():
            self.tasks += [sched.copy(a, np.ones((2, 4), "int32"))]
            self.tasks += [sched.copy(b[:, :2], pinned[:, 2:]), sched.fill(b[:, 2:], 2)]
            self.tasks += [sched.fill(out, 0), sched.launch(mix, out, a, b, 8, grid=1, block=8)]
            self.tasks += [sched.to_host(out), sched.replay(graph)]
            with anyio.move_on_after(0.003):  # Long enough for a thread to go to sleep on it.
                await sched.join()
        assert (await self.tasks[-2] == 20).all()
        await self.tasks[-1]
        assert (pinned == 101).all()
        spare = sched.empty(3 << 20, "uint8")
        del spare
        await sched.empty_cache()


def attempt(rig, name="", number=0):
    """Run the sample on a new thread, since a failed call can leave one in any state."""
    before = set(threading.enumerate())
    rig.driver.reset("async")
    rig.driver.fail_call(number, name=name)
    sample = Sample(rig)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(anyio.run, sample.run).result()
    assert all(task.done() for task in sample.tasks)
    assert sample.sched is None or sample.sched.statistics().pending == 0
    error = sample.error
    rig.leaks = sample.sched is not None and sample.sched.fault is not None
    del sample
    gc.collect()
    rig.finish()
    for thread in set(threading.enumerate()) - before:
        if thread.name.startswith("streamsched"):  # anyio's own outlive their loop.
            thread.join(30)
            assert not thread.is_alive(), thread
    return error


@pytest.mark.on("cuda", "hip")
def test_whichever_call_fails_the_caller_hears_and_tasks_end_and_nothing_leaks(backend):
    rig = Rig(backend)
    attempt(rig)  # The first run also makes the calls that load the driver.
    gc.freeze()  # Each attempt collects garbage, which need not include the bindings.
    assert attempt(rig) is None
    calls = Counter(name for name in rig.driver.calls() if name not in _UNCHECKED)
    struck = set()
    for name, count in calls.items():
        for number in range(1, count + 1):
            try:
                error = attempt(rig, name, number)
                # How often a call is made varies with timing.
                if rig.driver.failed_call():
                    struck.add(name)
                    assert error is not None, "the error was lost"
                    assert "999" in error
                else:
                    assert error is None
            except BaseException as failure:
                failure.add_note(f"When call {number} of {count} to {name} failed.")
                raise
    for kind in ("Launch", "WaitEvent", "GraphLaunch", "Memset", "Memcpy", "Free", "Unload"):
        assert any(kind in name for name in struck), kind
