"""Each way to order another library's work against ours, with the earlier side held.

A scenario runs three times: to load its kernels, since a load waits for held work; as it is, when
it must give `NEW`; and with its edge cut, when it must give `OLD`, or it would prove nothing.

A library is an object with these methods. Its arrays hold `SIZE` int32.

    stream()            A context that makes a new stream current, and yields it
    default_stream()    The same for the device's default stream
    handle(stream)      The driver's handle
    full(value)         A new array, complete
    fill(array, value), copy(dst, src)      On the current stream
    read(array)         A NumPy array, after the current stream's work
    take(ours)          An array over one of ours, through DLPack
    adapt(fn, independent=False)    For `run_on_stream`
    capture(stream)     A context in which that stream, which is current, is capturing
"""

import contextlib
import gc
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched._runtime.consumers import Consumers
from streamsched._runtime.external import External
from streamsched.interop import with_cupy, with_torch
from tests import standin
from tests.cuts import cut_waits

from ..support import Driver

SIZE = 1 << 20
OLD, NEW = 1, 2
MARKS = [
    pytest.mark.anyio,
    pytest.mark.one_loop,
    pytest.mark.on("gpu"),
    pytest.mark.filterwarnings("default"),
]

_drivers = {}


def driver_of(backend):
    """Return the bare driver, with its first device bound on this thread."""
    if backend not in _drivers:
        _drivers[backend] = Driver(backend, streams=0)
    return _drivers[backend]


def framework(name):
    if control := standin.rehearsed():
        if (control.vendor, name) != ("cuda", "torch"):
            pytest.skip(f"{name} does not run over this stand-in")
        if not standin.pytorch.is_installed():
            pytest.skip(standin.pytorch.GET_IT)
    return pytest.importorskip(name)


class Unordered:
    """Passes an array on through DLPack, and asks its producer for no edge."""

    def __init__(self, array):
        self._array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream, **options):
        return self._array.__dlpack__(stream=-1, **options)


class Interface:
    def __init__(self, array, **changes):
        self._array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Scene:
    """One run of a scenario. `mode` is "warm", "whole" or "cut"."""

    def __init__(self, lab, library, stream, mode, monkeypatch):
        self.lab, self.sched, self.library, self.stream = lab, lab.sched, library, stream
        self.cut = mode == "cut"
        self._mode = mode
        self._monkeypatch = monkeypatch
        self._driver = driver_of(lab.rig.name)
        self._holds = contextlib.ExitStack()

    def hold(self, handle):
        if self._mode != "warm":
            self._holds.enter_context(self._driver.held(handle))

    def hold_theirs(self):
        self.hold(self.library.handle(self.stream))

    @contextlib.contextmanager
    def held_ours(self):
        """Put the block's tasks on a stream of ours that is held."""
        stream = self.sched.streams[0]
        self.hold(stream.handle)
        with self.sched.on(stream):
            yield

    def elsewhere(self):
        return self.sched.on(self.sched.streams[1])

    def cut_our_waits(self):
        if self.cut:
            cut_waits(self._monkeypatch, self.lab.rig.name)

    def ignore_their_work(self):
        """Take out the edges that shared memory gets unasked, which would hide any other."""
        self._monkeypatch.setattr(Consumers, "follow", lambda *_: True)
        self._monkeypatch.setattr(External, "follow_consumers", lambda *_: None)

    async def race(self, later):
        """Give the later work every chance to go first, then release the earlier."""
        with self._holds, anyio.move_on_after(3 if self.cut else 0.1):
            await later

    async def race_theirs(self):
        event = self._driver.mark(self.library.handle(self.stream))

        async def completion():
            while self._driver.call("query", event):
                await anyio.sleep(0.001)

        await self.race(completion())

    async def read_in_a_kernel(self, array, **options):
        out = self.sched.empty(SIZE, "int32")
        with self.elsewhere():
            reader = self.lab.assign(out, array, **options)
        await self.race(reader)
        return await self.sched.to_host(out)

    async def close(self):
        self._holds.close()
        await self.sched.join()
        for stream in self.library.handle(self.stream), *(s.handle for s in self.sched.streams):
            self._driver.drain(stream)


async def a_wrap_follows_the_producer(scene):
    theirs = scene.library.full(OLD)
    scene.hold_theirs()
    scene.library.fill(theirs, NEW)
    return await scene.read_in_a_kernel(
        scene.sched.wrap(Unordered(theirs) if scene.cut else theirs)
    )


async def a_wrap_of_the_array_interface_follows_the_producer(scene):
    theirs = scene.library.full(OLD)
    if "stream" not in theirs.__cuda_array_interface__:
        pytest.skip("this library's array interface names no stream")
    scene.hold_theirs()
    scene.library.fill(theirs, NEW)
    offered = Interface(theirs, stream=None) if scene.cut else Interface(theirs)
    return await scene.read_in_a_kernel(scene.sched.wrap(offered))


async def a_task_follows_a_record(scene):
    scene.ignore_their_work()
    theirs = scene.library.full(OLD)
    wrapped = scene.sched.wrap(theirs)
    await scene.sched.to_host(wrapped[:1])
    scene.hold_theirs()
    scene.library.fill(theirs, NEW)
    after = None if scene.cut else scene.sched.record(scene.stream)
    return await scene.read_in_a_kernel(wrapped, after=after)


async def waiting_with_no_scheduler_follows_the_stream(scene):
    scene.ignore_their_work()
    theirs, seen = scene.library.full(OLD), []
    wrapped = scene.sched.wrap(theirs)
    await scene.sched.to_host(wrapped[:1])
    scene.hold_theirs()
    scene.library.fill(theirs, NEW)

    async def wait_and_read():
        if not scene.cut:
            await ss.wait(scene.stream)
        seen.append(await scene.sched.to_host(wrapped))

    await scene.race(wait_and_read())
    if not seen:
        await wait_and_read()
    return seen[0]


async def a_consumer_follows_an_export(scene):
    ours, out = await scene.lab.ints(OLD, SIZE), scene.library.full(0)
    with scene.held_ours():
        scene.sched.fill(ours, NEW)
    scene.cut_our_waits()
    taken = scene.library.take(ours)
    scene.library.copy(out, taken)
    await scene.race_theirs()
    return scene.library.read(out)


async def a_consumers_write_follows_our_reader(scene):
    ours, out = await scene.lab.ints(NEW, SIZE), await scene.lab.ints(0, SIZE)
    with scene.held_ours():
        scene.lab.assign(out, ours)
    scene.cut_our_waits()
    scene.library.fill(taken := scene.library.take(ours), OLD)
    await scene.race_theirs()
    del taken
    return await scene.sched.to_host(out)


async def reuse_follows_the_consumer_of_a_dropped_export(scene):
    ours, out = await scene.lab.ints(NEW, SIZE), scene.library.full(0)
    address = ours.address
    if scene.cut:
        scene.ignore_their_work()
    scene.hold_theirs()
    scene.library.copy(out, scene.library.take(ours))
    del ours
    others = [scene.sched.empty(SIZE, "int32")]
    while scene.cut and others[-1].address != address and len(others) < 32:
        others.append(scene.sched.empty(SIZE, "int32"))
    with scene.elsewhere():
        await scene.race(scene.sched.fill(others[-1], OLD))
    return scene.library.read(out)


async def a_consumer_follows_a_handoff(scene):
    ours, out = await scene.lab.ints(OLD, SIZE), scene.library.full(0)
    taken = scene.library.take(ours)
    with scene.held_ours():
        task = scene.sched.fill(ours, NEW)
    if not scene.cut:
        await task.handoff(scene.stream)
    scene.library.copy(out, taken)
    await scene.race_theirs()
    return scene.library.read(out)


async def a_function_follows_our_kernel(scene):
    sched, library = scene.sched, scene.library
    ours, out = await scene.lab.ints(OLD, SIZE), await scene.lab.ints(0, SIZE)
    with scene.held_ours():
        scene.lab.add(ours, NEW - OLD)
    scene.cut_our_waits()
    with scene.elsewhere():
        task = sched.run_on_stream(library.adapt(library.copy), ss.overwrite(out), ours)
    await scene.race(task)
    return await sched.to_host(out)


async def our_kernel_follows_a_function(scene):
    ours = await scene.lab.ints(OLD, SIZE)
    with scene.held_ours():
        fill = scene.library.adapt(scene.library.fill, independent=True)
        scene.sched.run_on_stream(fill, ours, NEW)
    scene.cut_our_waits()
    return await scene.read_in_a_kernel(ours)


async def our_kernel_follows_an_ordered_function(scene):
    if scene.library.adapt not in (with_torch, with_cupy):
        pytest.skip("this library's functions run on our streams")
    ours = await scene.lab.ints(OLD, SIZE)
    scene.hold_theirs()
    scene.sched.run_on_stream(scene.library.adapt(scene.library.fill), ours, NEW)
    scene.cut_our_waits()
    return await scene.read_in_a_kernel(ours)


_ON_THEIR_STREAM = (
    our_kernel_follows_an_ordered_function,
    a_wrap_follows_the_producer,
    a_wrap_of_the_array_interface_follows_the_producer,
    a_task_follows_a_record,
    waiting_with_no_scheduler_follows_the_stream,
    a_consumer_follows_an_export,
    a_consumers_write_follows_our_reader,
    reuse_follows_the_consumer_of_a_dropped_export,
    a_consumer_follows_a_handoff,
)
_CASES = [
    *[(scenario, kind) for scenario in _ON_THEIR_STREAM for kind in ("stream", "default_stream")],
    (a_function_follows_our_kernel, "stream"),
    (our_kernel_follows_a_function, "stream"),
]


@pytest.mark.parametrize(("scenario", "kind"), _CASES)
async def test_an_edge_holds_and_its_control_goes_wrong(lab, library, scenario, kind):
    found = {}
    with getattr(library, kind)() as stream:
        for mode in ("warm", "whole", "cut"):
            with pytest.MonkeyPatch.context() as monkeypatch:
                scene = Scene(lab, library, stream, mode, monkeypatch)
                try:
                    found[mode] = np.unique(await scenario(scene)).tolist()
                finally:
                    await scene.close()
            if control := standin.rehearsed():
                kinds = {text.partition(":")[0] for text in control.take_breaches()}
                assert kinds <= ({"race"} if scene.cut else set())
    assert found == {"warm": [NEW], "whole": [NEW], "cut": [OLD]}


async def test_a_capturing_stream_is_refused_and_both_sides_go_on(lab, sched, library):
    ours, other, theirs = await lab.ints(OLD, SIZE), await lab.ints(), library.full(OLD)
    with library.stream() as stream:
        library.fill(theirs, OLD)
        with library.capture(stream):
            library.fill(theirs, NEW)
            gate = lab.gate()
            held = gate.hold(ours)
            for call in (
                lambda: sched.record(stream),
                lambda: sched.wrap(theirs),
                lambda: library.take(ours),
            ):
                with pytest.raises((RuntimeError, BufferError), match="capturing"):
                    call()
            for wait in (lambda: ss.wait(stream), lambda: held.handoff(stream)):
                with pytest.raises(RuntimeError, match="capturing"):
                    await wait()
            gate.open()
            await held
            for _ in range(20):  # None of these may land in the capture.
                sched.fill(sched.empty(4, "int32"), 0)
                sched.copy(other[2:], other[:2], after=lab.add(other, 1))
            assert await lab.values(other) == [20] * 4
        assert set(library.read(theirs)) == {OLD}
    for stream in sched.streams:
        with sched.on(stream):
            await sched.fill(other, 0)
    assert sched.fault is None


async def test_functions_keep_to_one_thread_for_each_stream_which_outlives_us(rig, library):
    pairs = set()

    def work(stream, array):
        pairs.add((threading.get_ident(), stream.handle))
        library.adapt(library.fill, independent=True)(stream, array, NEW)

    async with rig.open() as lab:
        arrays = [await lab.ints(OLD, SIZE) for _ in range(8)]
        for number in range(200):
            lab.sched.run_on_stream(work, arrays[number % 8])
        for array in arrays:
            assert set(await lab.sched.to_host(array[:: SIZE // 8])) == {NEW}
    del lab, arrays
    gc.collect()
    handles = {handle for _, handle in pairs}
    assert len(pairs) == len(handles) <= 4
    driver = driver_of(rig.name)
    for handle in handles:
        driver.mark(handle)
        driver.drain(handle)
    assert not (standin.rehearsed() and standin.rehearsed().breaches())


TESTS = {name: value for name, value in globals().items() if name.startswith("test_")}
