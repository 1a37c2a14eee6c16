"""An interrupt at each Python call in turn, as Ctrl-C or `MemoryError` might strike."""

import contextlib
import itertools
import sys

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.cuda.driver import load_driver
from streamsched.testing import Simulator
from tests.rig import Rig

pytestmark = [
    pytest.mark.anyio,
    # Python itself drops an interrupt that strikes in a finalizer.
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


class Interrupt(BaseException):
    pass


def interrupt():
    raise Interrupt


@contextlib.contextmanager
def interrupt_at_call(number, struck, strike=interrupt):
    calls = itertools.count()

    def trace(frame, event, argument):
        if next(calls) == number and frame.f_code.co_name != "__exit__":
            struck.append(frame.f_code.co_name)
            strike()

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def submit(sched, tasks):
    x, y = sched.empty(4, "int32"), sched.empty(4, "int32")
    tasks += [sched.fill(x, 1), sched.fill(y, 2)]
    tasks.append(sched.to_host(x))
    tasks.append(sched.copy(x, y, after=tasks[-1]))
    tasks.append(sched.copy(np.empty(4, "int32"), x))


def cancel_and_finish(sched, tasks):
    tasks[-2].cancel()
    while not all(task.done() for task in tasks):
        trace = sys.gettrace()
        sys.settrace(None)  # This stands for a device, which no interrupt reaches.
        sched._runtime.backend.step()
        sys.settrace(trace)


async def wait_for(task):
    with contextlib.suppress(ss.Error, Interrupt):
        await task


async def attempt(number, while_submitting):
    """Return where the interrupt struck, once every task has ended and every waiter has woken."""
    sim, tasks, struck = Simulator(), [], []
    with contextlib.suppress(ss.Error, Interrupt), anyio.fail_after(20):
        async with ss.Scheduler(sim) as sched, anyio.create_task_group() as waiters:
            with contextlib.suppress(ss.Error, Interrupt):
                with sim.hold():
                    with interrupt_at_call(number if while_submitting else -1, struck):
                        submit(sched, tasks)
                    for task in tasks:
                        waiters.start_soon(wait_for, task)
                    await anyio.wait_all_tasks_blocked()
                with interrupt_at_call(-1 if while_submitting else number, struck):
                    cancel_and_finish(sched, tasks)
    assert all(task.done() for task in tasks), struck
    return struck


@pytest.mark.parametrize("while_submitting", [True, False])
async def test_every_task_ends_and_every_waiter_wakes_wherever_it_strikes(while_submitting):
    places, misses = set(), 0
    for number in itertools.count():
        struck = await attempt(number, while_submitting)
        places.update(struck)
        misses = 0 if struck else misses + 1
        if misses == 3:
            break
    assert ({"record", "fill"} if while_submitting else {"query", "cancel"}) <= places


def strike_everywhere(attempt):
    """Return the functions that were struck, by one attempt for each Python call."""
    places, misses, numbers = set(), 0, itertools.count()
    while misses < 3:
        attempt(next(numbers), struck := [])
        places.update(struck)
        misses = 0 if struck else misses + 1
    return places


def test_an_interrupted_opening_gives_the_driver_everything_back():
    rig = Rig("cuda")
    driver = load_driver()
    context = int(driver.call(driver.api.cuCtxGetCurrent))

    def attempt(number, struck):
        sched = ss.Scheduler(rig.devices[0], streams=1)
        with contextlib.suppress(Interrupt), interrupt_at_call(number, struck):
            sched.__enter__()
        sched.__exit__(None, None, None)
        rig.finish()
        assert int(driver.call(driver.api.cuCtxGetCurrent)) == context, struck

    assert {"_retain", "start_thread", "create_stream"} <= strike_everywhere(attempt)


@pytest.mark.on("cpu", "webgpu")
def test_a_signal_handler_may_allocate_while_its_scheduler_opens_or_allocates(rig):
    def attempt(number, struck):
        sched, arrays = ss.Scheduler(rig.devices[0], streams=1), []

        def allocate():
            arrays.append(sched.empty(1 << 19, "int32"))

        with interrupt_at_call(number, struck, allocate):
            allocate()
        with sched:
            for value, array in enumerate(arrays):
                sched.fill(array, value)
            assert [ss.block(sched.to_host(x[-1:]))[0] for x in arrays] == [0, 1][: len(arrays)]

    assert {"_new_runtime", "allocate"} <= strike_everywhere(attempt)


def test_an_interrupts_traceback_holds_no_room_of_a_mirrors():
    def attempt(number, struck):
        host = np.zeros(64, "int32")
        with ss.Scheduler("cpu", memory_limit=host.nbytes) as sched:
            mirror = sched.mirror(host)
            try:
                with interrupt_at_call(number, struck):
                    sched.fill(mirror, 1)
            except Interrupt:
                sched.fill(mirror, 1)
        assert (host == 1).all()

    assert "_create" in strike_everywhere(attempt)
