"""What the scheduler leaves on an event loop."""

import asyncio
import gc
import threading

import anyio
import pytest

import streamsched as ss
from tests.support import require_module


async def wait_once():
    async with ss.Scheduler("cpu") as sched:
        await sched.run_on_host(threading.Event().wait, 0.001)


def descriptors_gained_by(action):
    process = require_module("psutil").Process()
    counts = []
    for _ in range(2):
        for _ in range(10):
            action()
        gc.collect()
        counts.append(process.num_fds())
    return counts[1] - counts[0]


@pytest.mark.parametrize("options", [{}, {"use_uvloop": True}], ids=["asyncio", "uvloop"])
def test_loops_that_have_ended_leave_no_descriptors(options):
    # A closing thread may still hold the newest loop's pipe.
    assert descriptors_gained_by(lambda: anyio.run(wait_once, backend_options=options)) <= 4


def test_one_loop_that_is_run_again_and_again_gains_none():
    with asyncio.Runner() as runner:
        assert descriptors_gained_by(lambda: runner.run(wait_once())) <= 0
