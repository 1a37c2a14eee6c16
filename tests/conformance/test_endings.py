"""However a scheduler ends, it saves what it can, names the rest, and leaves no thread."""

import gc
import threading

import numpy as np
import psutil
import pytest
from anyio.to_thread import run_sync

import streamsched as ss
from tests.rig import until

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


async def test_one_that_is_dropped_writes_its_mirrors_back_and_logs_its_failures(rig, caplog):
    host, sched = np.zeros(4, "int32"), ss.Scheduler(rig.devices[0])
    mirror = sched.mirror(host)
    await sched.fill(mirror, 7)
    sched.run_on_host(divmod, 1, 0)
    del sched, mirror
    await until(lambda: gc.collect() >= 0 and "ZeroDivisionError" in caplog.text)
    assert host.tolist() == [7] * 4


@pytest.mark.on("cpu")
async def test_what_closing_could_not_save_is_named(caplog):
    host, started, go = np.zeros((2, 4), "int32"), threading.Event(), threading.Event()
    try:
        with pytest.raises(KeyError):
            async with ss.Scheduler("cpu", close_timeout=0) as sched:
                mirror = sched.mirror(host)
                await sched.fill(mirror[1], 7)
                sched.run_on_host(lambda _: started.set() or go.wait(), mirror[1])
                await run_sync(started.wait)
                raise KeyError
    finally:
        go.set()
    assert "changes to [1:2, 0:4] were lost. It is int32[2, 4]" in caplog.text


@pytest.mark.on("cuda", "hip")
async def test_a_capture_that_ends_during_closing_makes_no_driver_call(rig):
    async with rig.open() as lab:
        x, backend = await lab.ints(), lab.sched._runtime.backend
        create_graph, closer = (
            backend.create_graph,
            threading.Thread(target=close, args=[lab.sched]),
        )

        def close_meanwhile(*args):
            closer.start()
            closer.join(0.05)  # It would unload the kernel, if it did not wait for us.
            return create_graph(*args)

        backend.create_graph = close_meanwhile
        with lab.sched.capture():
            lab.add(x, 1)
        await run_sync(closer.join)
    rig.driver.check()


def close(sched):
    ss.block(sched.aclose())


@pytest.mark.on("cpu")
async def test_graphs_share_their_streams(lab, sched):
    arrays, graphs = [await lab.ints() for _ in range(8)], []
    before = psutil.Process().num_threads()
    for _ in range(40):
        with sched.capture() as graph:
            for x in arrays:
                lab.add(x, 1)
        graphs.append(graph)
        await sched.replay(graph)
    assert psutil.Process().num_threads() - before < 40
    assert await lab.values(arrays[-1]) == [40] * 4


@pytest.mark.on("cpu", "cuda")
async def test_exports_that_outlive_it_are_freed_by_a_thread_or_two(rig):
    async with ss.Scheduler(rig.devices[0]) as sched:
        exports = [sched.empty(1 << 20, "int32").__dlpack__() for _ in range(50)]
    started = []
    threading.setprofile(lambda *_: started.append(threading.current_thread()))
    try:
        del exports
        await until(lambda: not sched.memory_statistics().reserved)
    finally:
        threading.setprofile(None)
    assert 1 <= len(set(started)) <= 10
