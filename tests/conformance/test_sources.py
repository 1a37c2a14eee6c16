"""What a pipeline does to the iterable that feeds it, and to exceptions that are no errors."""

import gc
import sqlite3
import threading
import weakref

import anyio
import numpy as np
import pytest

from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.on("cpu", "sim", "cuda")]


async def test_a_source_stays_on_one_thread_to_its_end(sched):
    threads = set()

    def batches():
        database = sqlite3.connect(":memory:")  # It refuses any other thread.
        try:
            while True:
                threads.add(threading.get_ident())
                anyio.from_thread.run_sync(sched.statistics)
                yield np.int32(database.execute("select 1").fetchone())
        finally:
            database.close()
            threads.add("closed")

    async def stir():
        while True:
            await anyio.to_thread.run_sync(int)

    async with anyio.create_task_group() as others:
        for _ in range(3):
            others.start_soon(stir)
        async with sched.pipeline(lambda x: x, batches()) as results:
            for _ in range(50):
                await anext(results)
        others.cancel_scope.cancel()
    await until(lambda: "closed" in threads)
    assert len(threads) == 2


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, pytest.fail.Exception])
@pytest.mark.parametrize("where", ["step", "source", "async source"])
async def test_an_exit_comes_out_as_itself_after_the_results_before_it(sched, kind, where):
    def check(place, number):
        if where == place and number == 2:
            raise kind("stop")
        return number

    async def later():
        for number in range(4):
            yield check("async source", number)

    source = later() if where == "async source" else (check("source", n) for n in range(4))
    seen = []
    with pytest.raises(kind, match="stop"):
        async with sched.pipeline(lambda n: check("step", n), source) as results:
            async for result in results:
                seen.append(result)
    assert seen == [0, 1]


async def test_an_interrupt_is_not_lost_when_the_caller_has_left(sched):
    struck = anyio.Event()

    def step(number):
        struck.set()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        async with sched.pipeline(step, [0]):
            await struck.wait()


async def test_leaving_drops_the_iterator_without_a_collection(sched):
    iterators = weakref.WeakSet()

    class Batches:
        def __next__(self):
            return np.zeros(1)

    class Loader:
        def __iter__(self):
            iterators.add(batches := Batches())
            return batches

    gc.disable()
    try:
        async with sched.pipeline(lambda x: x, Loader(), depth=1) as results:
            await anext(results)
            assert iterators
        await until(lambda: not iterators)
    finally:
        gc.enable()
