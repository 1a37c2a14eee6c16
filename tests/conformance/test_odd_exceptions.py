"""A user's exception gets through, however unlike the built-in ones it is."""

import dataclasses

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.on("sim")]


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen(Exception):
    pass


@dataclasses.dataclass
class Incomparable(Exception):
    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))


class Falsy(Exception):
    def __len__(self):
        return 0


odd = pytest.mark.parametrize("kind", [Frozen, Incomparable, Falsy])


def throw(kind, *arrays):
    raise kind() from kind()


@odd
async def test_many_spoil_their_own_arrays_and_no_more(sched, kind):
    arrays = [np.zeros(1) for _ in range(70)]  # More than keep their tracebacks.
    for array in arrays:
        with pytest.raises(kind):
            await sched.run_on_host(throw, kind, array)
    with pytest.raises(ss.DependencyError):
        await sched.run_on_host(len, arrays[0])
    assert await sched.run_on_host(int) == 0


@odd
async def test_an_unseen_one_is_raised_by_join(sched, kind):
    sched.run_on_host(throw, kind, name="culprit")
    with pytest.raises(kind, match="From culprit"):
        await sched.join()


@odd
async def test_the_bodys_carries_the_notes(rig, kind):
    with pytest.raises(kind, match="culprit failed unseen"):
        async with ss.Scheduler(rig.devices) as sched:
            await until(sched.run_on_host(divmod, 1, 0, name="culprit").done)
            raise kind()


@odd
async def test_a_logged_one_keeps_its_traceback(rig, kind, caplog):
    with anyio.CancelScope() as scope:
        async with ss.Scheduler(rig.devices) as sched:
            await until(sched.run_on_host(throw, kind).done)
            scope.cancel()
    assert "in throw" in caplog.text


@pytest.mark.parametrize("in_a_task", [False, True])
async def test_stop_async_iteration_does_not_pass_for_a_pipelines_end(sched, in_a_task):
    def step(batch):
        if not in_a_task:
            throw(StopAsyncIteration)
        sched.run_on_host(throw, StopAsyncIteration)

    with pytest.raises(RuntimeError, match="raised StopAsyncIteration"):
        async with sched.pipeline(step, [1]) as results:
            async for _ in results:
                pass
