"""What another library on the same GPU needs from us. The stand-ins' bare calls play its part."""

import contextlib
import ctypes
import sys
import threading
import weakref
from types import SimpleNamespace

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched._arrays import dlpack
from streamsched._arrays.native import make_capsule
from streamsched._engine import Tracker
from streamsched._memory import View
from tests.raw import Raw
from tests.rig import until
from tests.support import require_module

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]
on_standins = pytest.mark.on("cuda", "hip")

RELAXED = 2


class Neighbour(Raw):
    def __init__(self, rig):
        rig.leaks = True  # It gives nothing back.
        super().__init__(rig.name, str(rig.driver.path), "", (0, 1))

    @contextlib.contextmanager
    def capturing(self, stream):
        assert self.call("begin_capture", stream, RELAXED) == 0
        try:
            yield
        finally:
            status = self.call("end_capture", stream, ctypes.byref(ctypes.c_void_p()))
        assert status == 0

    def array(self, stream, value):
        """Return four ints, whose fill is on `stream`."""
        address = self.memory()
        assert self.call("fill", address, value, 4, stream) == 0
        return Produced(self, stream, View(address, (4,), None, np.dtype("i4"), 0, Tracker()))


class Produced:
    def __init__(self, neighbour, stream, view):
        self._neighbour, self._stream, self._view = neighbour, stream, view

    def __dlpack_device__(self):
        return dlpack.ROCM if self._neighbour.hip else dlpack.CUDA, 0

    def __dlpack__(self, stream, max_version=None):
        assert self._neighbour.call("wait", stream, self._neighbour.mark(self._stream), 0) == 0
        return make_capsule(self._view, self, *self.__dlpack_device__(), True, False)


@pytest.fixture
def neighbour(rig, monkeypatch):
    # Both vendors' stand-ins may be loaded, and `ss.wait` takes the first.
    monkeypatch.setattr(sys.modules[ss.wait.__module__], "GPU_BACKENDS", [rig.name])
    neighbour = Neighbour(rig)
    yield neighbour
    neighbour.close()


def default_stream(**attributes):
    return SimpleNamespace(__cuda_stream__=lambda: (0, 0), **attributes)


async def is_held(waiting):
    with anyio.move_on_after(0.05) as scope:
        await waiting
    return scope.cancelled_caught


@on_standins
@pytest.mark.parametrize("says", [{"device_index": 1}, {"device_id": 1}], ids=["torch", "cupy"])
async def test_a_default_stream_is_that_of_the_device_which_it_names(rig, neighbour, says):
    stream = default_stream(**says)
    async with rig.open(2) as lab:
        with rig.driver.held(rig.driver.LEGACY, 1):
            assert await is_held(lab.sched.record(stream))
            assert await is_held(ss.wait(stream))
        with rig.driver.held(rig.driver.LEGACY, 0):
            await lab.sched.record(stream)
            await ss.wait(stream)
        gate = lab.gate()
        await gate.hold(await lab.ints()).handoff(stream)
        assert await is_held(ss.wait(stream))
        await ss.wait(default_stream(device_index=0))
    async with rig.open() as lab:
        with pytest.raises(ValueError, match="on device 1"):
            lab.sched.record(stream)


@on_standins
@pytest.mark.parametrize("attribute", ["cuda_stream", "ptr"], ids=["torch 2.9", "cupy 13"])
async def test_a_stream_that_predates_the_protocol_is_taken(rig, neighbour, sched, attribute):
    handle = neighbour.stream()
    stream = SimpleNamespace(wait_event=None, **{attribute: handle})
    with rig.driver.held(handle):
        assert await is_held(sched.record(stream))
        assert await is_held(ss.wait(stream))
    with pytest.raises(TypeError, match="a stream is"):
        sched.record(SimpleNamespace(ptr=neighbour.event()))


class Collected:
    """As with CuPy's, its stream is destroyed when it goes."""

    def __init__(self, neighbour):
        self.ptr = neighbour.stream()
        self.destroyed = weakref.finalize(self, neighbour.call, "stream_destroy", self.ptr)

    def __cuda_stream__(self):
        return 0, self.ptr


@on_standins
@pytest.mark.parametrize("given", ["handle", "object"])
@pytest.mark.parametrize("how", ["export", "record_stream"])
async def test_a_consumers_stream_is_kept_while_we_may_record_on_it(
    rig, neighbour, lab, monkeypatch, how, given
):
    x, current = await lab.ints(), [Collected(neighbour)]
    stream, destroyed = current[0].ptr if given == "handle" else current[0], current[0].destroyed
    cuda = SimpleNamespace(get_current_stream=lambda index: current[index])
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    export = x.__dlpack__(stream=stream) if how == "export" else x.record_stream(stream)
    del stream, current[0]
    assert destroyed.alive
    del export, x
    await until(lambda: not (lab.sched.memory_statistics().allocated or destroyed.alive))


@on_standins
@pytest.mark.parametrize("stream", [0, default_stream(device_id=-1)], ids=["handle", "cupy"])
async def test_a_default_stream_of_no_device_goes_by_the_callers_too(rig, neighbour, stream):
    async with rig.open(2) as lab:
        neighbour.bind(1)
        for device in (0, 1):
            with rig.driver.held(rig.driver.LEGACY, device):
                assert await is_held(lab.sched.record(stream))
                with lab.sched.on(rig.devices[1 - device]):
                    await lab.sched.record(stream)
        await lab.gate().hold(await lab.ints()).handoff(stream)
        assert await is_held(ss.wait(default_stream(device_index=1)))


@on_standins
async def test_bridging_opens_no_stream_and_leaves_room_for_other_work(rig, neighbour):
    theirs = [neighbour.stream() for _ in range(6)]
    async with rig.open() as lab:
        sched, x, gate = lab.sched, await lab.ints(1), lab.gate()
        for stream in theirs:
            rig.driver.hold(stream)
        wrapped = [sched.wrap(neighbour.array(one, n)) for n, one in enumerate(theirs)]
        sched.fill(x, 2)
        assert await lab.values(x) == [2] * 4
        assert await is_held(sched.to_host(wrapped[-1]))
        rig.driver.release()
        assert [await lab.values(array) for array in wrapped] == [[n] * 4 for n in range(6)]
        gate.hold(x[:2])
        gate.hold(x[2:])
        assert x.__cuda_array_interface__["stream"] in [one.handle for one in sched.streams]
        ours = rig.driver.live()["stream"] - len(theirs)
        # HIP's four queues leave no spare to serve as the high-priority stream.
        assert (ours, len(sched.streams)) == ((5, 4) if rig.name == "hip" else (8, 8))


@on_standins
async def test_a_wrap_does_not_wait_for_functions_that_hold_every_stream(rig, neighbour):
    async with rig.open(streams=6) as lab:
        sched, release = lab.sched, threading.Event()
        for _ in range(6):
            sched.run_on_stream(lambda _: release.wait(60))
        try:
            wrapped = sched.wrap(neighbour.array(neighbour.stream(), 3))
            assert await lab.values(wrapped) == [3] * 4
        finally:
            release.set()


@on_standins
async def test_a_capturing_stream_is_refused_and_its_capture_survives(lab, sched, neighbour):
    stream, x, done, gate = neighbour.stream(), await lab.ints(), await lab.ints(), lab.gate()
    theirs, held = neighbour.array(stream, 5), gate.hold(x)
    with neighbour.capturing(stream):
        for call in (lambda: sched.record(stream), lambda: sched.wrap(theirs)):
            with pytest.raises(RuntimeError, match="capturing"):
                call()
        for wait in (ss.wait, held.handoff):
            with pytest.raises(RuntimeError, match="capturing"):
                await wait(stream)
        with pytest.raises(BufferError, match="capturing"):
            x.__dlpack__(stream=stream)
        done.__dlpack__(stream=stream)  # It needs no edge.
        gate.open()
        await held
        with pytest.raises(BufferError, match="capturing"):
            await sched.run_on_stream(lambda _, y: y.__dlpack__(stream=stream), ss.read(done))
        pinned = []
        for ours in sched.streams:  # One of them has been drawn into the capture.
            with sched.on(ours):
                pinned.append(sched.fill(sched.empty(1, "int32"), 1))
        await until(lambda: sum(not task.done() for task in pinned) == 1)
    await sched.join()
    assert await lab.values(sched.wrap(theirs)) == [5] * 4


@on_standins
@pytest.mark.parametrize("raises", [False, True])
async def test_a_function_that_leaves_its_stream_capturing_fails_alone(lab, neighbour, raises):
    def careless(stream):
        assert neighbour.call("begin_capture", stream.handle, RELAXED) == 0
        if raises:
            raise KeyError("halfway")

    with lab.sched.on(lab.sched.streams[0]):
        with pytest.raises(KeyError) if raises else pytest.raises(RuntimeError, match="capturing"):
            await lab.sched.run_on_stream(careless)
        assert await lab.values(await lab.ints(4)) == [4] * 4


@pytest.mark.needs("lends_streams")
async def test_each_streams_functions_run_on_one_thread_which_ends_with_the_scheduler(rig):
    async with rig.open() as lab:
        note = lambda stream: (stream.id, threading.current_thread())  # noqa: E731
        pairs = {await task for task in [lab.sched.run_on_stream(note) for _ in range(200)]}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    assert not any(thread.is_alive() for _, thread in pairs)


@on_standins
async def test_a_lent_stream_outlives_its_scheduler_and_serves_the_next(rig):
    handles = set()
    for _ in range(3):
        async with ss.Scheduler(rig.devices[0]) as sched:
            handles.add(await sched.run_on_stream(lambda stream: stream.handle))
    assert rig.driver.live()["stream"] == len(handles) == 1
    late = Raw(rig.name, str(rig.driver.path), "", [0])
    assert late.call("event_destroy", late.mark(handles.pop())) == 0
    late.close()


class Pinned:
    """As a pinned tensor describes itself."""

    def __init__(self, kind):
        self._kind = kind

    def __dlpack_device__(self):
        return self._kind, 0

    def __array__(self, dtype=None, copy=None):
        return np.int32([1, 2])


@pytest.mark.parametrize("kind", [3, 11])
async def test_another_librarys_pinned_memory_is_on_the_host(lab, sched, kind):
    assert await lab.values(sched.to_device(Pinned(kind))) == [1, 2]


@pytest.mark.on("cpu")
async def test_a_lazily_negated_or_conjugated_tensor_is_refused(lab, sched):
    conjugate = require_module("torch").tensor([1 + 2j]).conj()
    with pytest.raises(ValueError, match="resolve_neg"):
        sched.wrap(conjugate.imag)
    with pytest.raises(ValueError, match="resolve_conj"):
        sched.wrap(conjugate)
    assert await lab.values(sched.wrap(conjugate.imag.resolve_neg())) == [-2]


@pytest.mark.on("cpu")
async def test_a_negative_stride_that_was_divided_as_unsigned_is_read_as_negative(lab, sched):
    host = np.arange(4, dtype="int32")

    def export(**_):
        capsule = host[::-1].__dlpack__()
        dlpack._open(capsule)[0].strides[0] = 2**62 - 1
        return capsule

    wrapped = sched.wrap(SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (1, 0)))
    gate = lab.gate()
    gate.hold(sched.wrap(host))
    download = sched.to_host(wrapped)
    gate.open()
    assert (await download).tolist() == [3, 2, 1, 1]
