"""`ss.prefetch`, on NumPy batches."""

import itertools
import threading
import traceback
import weakref

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.needs("dlpack")]


def values(rig, arrays):
    with ss.Scheduler(rig.devices[:1]) as sched:
        return [ss.block(sched.to_host(sched.wrap(array)[-1:]))[0] for array in arrays]


def threads():
    return {one for one in threading.enumerate() if one.name.startswith("streamsched")}


@pytest.mark.parametrize("size", [3, 3 << 19])
def test_batches_of_a_source_that_refills_are_the_callers_to_keep(rig, size):
    def batches():
        x = np.empty(size, "int32")
        for number in range(5):
            x[:] = number
            yield {"x": x, "id": str(number)}

    kept = list(ss.prefetch(batches(), rig.devices[0]))
    assert [batch["id"] for batch in kept] == list("01234")
    assert values(rig, [batch["x"] for batch in kept]) == list(range(5))


def test_a_failing_source_raises_after_the_batches_before_it(rig):
    def batches():
        yield from (np.int32([number]) for number in range(3))
        raise KeyError("bad file")

    seen = []
    with pytest.raises(KeyError, match="bad file"):
        seen.extend(ss.prefetch(batches(), rig.devices[0], depth=8))
    assert values(rig, seen) == [0, 1, 2]


@pytest.mark.on("cpu")
def test_it_reads_depth_ahead_and_dropping_it_frees_the_source_and_the_threads(rig):
    pulled, ahead, closed, before = [], threading.Event(), [], threads()

    def batches():
        try:
            for number in itertools.count():
                pulled.append(number)
                if number == 3:
                    ahead.set()
                yield np.int32([number])
        finally:
            closed.append(True)

    for _ in ss.prefetch(batches(), "cpu", depth=3, background=True):
        assert ahead.wait(30)
        break
    assert (pulled, closed) == ([0, 1, 2, 3], [True])
    anyio.run(until, lambda: threads() <= before)


@pytest.mark.on("cpu", "cuda")
async def test_an_async_source_is_pulled_on_its_loop_and_a_timeout_loses_no_batch(rig):
    go, closed, before = anyio.Event(), anyio.Event(), threads()

    async def batches():
        try:
            await go.wait()
            for number in itertools.count():
                yield np.int32([number])
        finally:
            closed.set()

    feed = ss.prefetch(source := batches(), rig.devices[0])
    with anyio.move_on_after(0.02):
        await anext(feed)
    go.set()
    kept = [await anext(feed) for _ in range(3)]
    del feed
    kept.append(await anext(ss.prefetch(source, rig.devices[0])))
    await until(lambda: threads() <= before and not source.ag_running)
    assert not closed.is_set()
    await source.aclose()
    assert await anyio.to_thread.run_sync(values, rig, kept) == [0, 1, 2, 3]


@pytest.mark.on("cpu")
def test_bad_arguments_are_refused(rig):
    async def batches():
        yield 1

    with pytest.raises(TypeError, match="iterable, not int"):
        ss.prefetch(3, "cpu")
    with pytest.raises(ValueError, match="depth"):
        ss.prefetch([], "cpu", depth=0)
    with pytest.raises(TypeError, match="background is True"):
        ss.prefetch([], "cpu", background=1)
    with pytest.raises(TypeError, match="use async for"):
        next(ss.prefetch(batches(), "cpu"))
    with pytest.raises(TypeError, match=r'batch\["mask"\]\[0\]'):
        next(ss.prefetch([{"mask": [np.ma.ones(1)]}], "cpu"))


@pytest.mark.on("cpu")
def test_what_was_read_ahead_for_one_device_is_not_given_out_for_another(rig):
    source = (np.int32([number]) for number in range(4))
    next(ss.prefetch(source, "cpu:0"))
    with pytest.raises(ValueError, match="read ahead for cpu:0"):
        next(ss.prefetch(source, "cpu:1"))
    assert values(rig, ss.prefetch(source, "cpu:0")) == [1, 2, 3]


@pytest.mark.parametrize("background", [False, True])
def test_an_error_that_was_read_ahead_keeps_its_lines_but_not_the_loop(rig, background):
    def batches():
        yield 1
        try:
            {}["absent"]
        except KeyError as error:
            raise OSError("second") from error

    def take_one():
        source = batches()
        taken = iter(ss.prefetch(source, rig.devices[0], background=background))
        next(taken)
        return weakref.ref(source)

    before = threads()
    assert take_one()() is None
    assert not {one for one in threads() - before if "reaper" not in one.name}
    with pytest.raises(OSError, match="second") as raised:
        list(ss.prefetch(batches(), rig.devices[0], background=background))
    text = "".join(traceback.format_exception(raised.value))
    assert text.index('{}["absent"]') < text.index('raise OSError("second") from error')
