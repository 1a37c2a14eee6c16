"""CuPy."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

from streamsched.interop import with_cupy
from tests.rig import until

from . import edges
from .edges import SIZE

pytestmark = edges.MARKS
globals().update(edges.TESTS)


class CuPy:
    def __init__(self, backend):
        self.cupy = cupy = edges.framework("cupy")
        cupy.cuda.Device(edges.driver_of(backend).devices[0]).use()
        self.take, self.adapt = cupy.from_dlpack, with_cupy

    def stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def default_stream(self):
        return self.cupy.cuda.Stream.null

    def handle(self, stream):
        return stream.ptr

    def full(self, value):
        array = self.cupy.full(SIZE, value, "int32")
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def fill(self, array, value):
        array.fill(value)

    def copy(self, dst, src):
        self.cupy.add(src, 0, out=dst)

    def read(self, array):
        return array.get()

    @contextlib.contextmanager
    def capture(self, stream):
        stream.begin_capture()
        try:
            yield
        finally:
            stream.end_capture()


@pytest.fixture
def library(backend):
    return CuPy(backend)


@pytest.mark.parametrize(
    "key", [np.s_[::-1], np.s_[1:, ::-2], np.s_[:0], np.s_[2, 3, ...]], ids=str
)
@pytest.mark.parametrize("dtype", ["int8", "int32", "complex128"])
@pytest.mark.parametrize(
    "offer", [lambda array: array, edges.Interface], ids=["dlpack", "interface"]
)
async def test_a_view_crosses_both_ways(sched, library, key, dtype, offer):
    host = np.arange(24).reshape(4, 6).astype(dtype)
    wrapped = sched.wrap(offer(library.cupy.asarray(host)[key]))
    np.testing.assert_array_equal(await sched.to_host(wrapped), host[key], strict=True)
    for take in (library.cupy.from_dlpack, library.cupy.asarray):
        np.testing.assert_array_equal(take(wrapped).get(), host[key], strict=True)


async def test_a_stream_that_cupy_would_destroy_lasts_as_long_as_its_import(lab, sched, library):
    with library.stream() as stream:
        taken = library.take(await lab.ints(1, SIZE))
        total = taken.sum()
        stream.synchronize()
    alive = weakref.ref(stream)
    del stream
    gc.collect()
    assert alive() is not None
    del taken
    await sched.join()
    await until(lambda: alive() is None and not sched.memory_statistics().allocated)
    assert int(total) == SIZE
