"""An interrupt at each call that the engine makes, in turn, as Ctrl-C or `MemoryError` might."""

import contextlib
import sys

import numpy as np
import pytest

import streamsched as ss
from streamsched._run import engine
from streamsched.testing import Simulator

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


class Interrupt(BaseException):
    pass


@contextlib.contextmanager
def interrupt_somewhere_new(tried):
    def trace(frame, event, argument):
        caller = frame.f_back
        if caller.f_globals is vars(engine):
            counted = getattr(caller.f_locals.get("node"), "counted", False)
            place = caller.f_code.co_name, caller.f_lineno, counted
            if place not in tried:
                tried.append(place)
                raise Interrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def program(sim, sched, tasks):
    x, y = sched.empty(4, "int32"), sched.empty(4, "int32")
    with sim.hold():
        tasks += [sched.fill(x, 1), sched.fill(y, 2)]
        tasks.append(sched.to_host(x))
        tasks.append(sched.copy(x, y, after=tasks[-1]))
        tasks.append(sched.copy(np.empty(4, "int32"), x))
        assert tasks[-2].cancel()
    while not all(task.done() for task in tasks):
        sched._context.runtime.backend.step()


async def test_every_task_ends_wherever_an_interrupt_strikes():
    tried = []
    while True:
        sim, tasks = Simulator(), []
        try:
            async with ss.Scheduler(sim) as sched:
                with interrupt_somewhere_new(tried):
                    program(sim, sched, tasks)
        except Interrupt:
            assert all(task.done() for task in tasks), tried[-1]
        else:
            break
    assert {"_add", "_issue", "_doom", "_retire"} <= {place[0] for place in tried}
