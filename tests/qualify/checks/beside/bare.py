"""A small array library on the bare driver. Unlike the others, it also runs over a stand-in."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest

from streamsched._arrays import dlpack
from streamsched._arrays.native import make_capsule
from streamsched._engine import Tracker
from streamsched._memory import View

from . import edges
from .edges import SIZE

pytestmark = edges.MARKS
globals().update(edges.TESTS)


class Array:
    def __init__(self, library, address, owner=None):
        self.library, self.address, self._owner = library, address, owner

    @property
    def __cuda_array_interface__(self):
        data, stream = (self.address, False), self.library.current or 1
        return {"version": 3, "shape": (SIZE,), "typestr": "<i4", "data": data, "stream": stream}

    def __dlpack_device__(self):
        driver = self.library.driver
        return dlpack.ROCM if driver.hip else dlpack.CUDA, driver.devices[0]

    def __dlpack__(self, stream, max_version=None):
        driver = self.library.driver
        if stream != -1:
            driver.do("wait", stream, driver.mark(self.library.current), 0)
        view = View(self.address, (SIZE,), None, np.dtype("int32"), 0, Tracker())
        return make_capsule(view, self, *self.__dlpack_device__(), True, False)


class Bare(threading.local):
    current = 0

    def __init__(self, driver):
        self.driver = driver

    @contextlib.contextmanager
    def _using(self, stream):
        before, self.current = self.current, stream
        try:
            yield stream
        finally:
            self.current = before

    def stream(self):
        return self._using(self.driver.stream())

    def default_stream(self):
        return self._using(0)

    def handle(self, stream):
        return stream

    def full(self, value):
        array = Array(self, self.driver.memory(4 * SIZE))
        self.fill(array, value)
        self.driver.drain(self.current)
        return array

    def fill(self, array, value):
        self.driver.do("fill", array.address, value, SIZE, self.current)

    def copy(self, dst, src):
        self.driver.do("copy", dst.address, src.address, 4 * SIZE, self.current)

    def read(self, array):
        host = self.driver.pinned(4 * SIZE)
        self.driver.do("download", host, array.address, 4 * SIZE, self.current)
        self.driver.drain(self.current)
        return np.array((ctypes.c_int32 * SIZE).from_address(host))

    def take(self, ours):
        capsule = ours.__dlpack__(stream=self.current or None)
        return Array(self, dlpack.describe(capsule).address, capsule)

    def adapt(self, fn, independent=True):
        def adapted(stream, *args):
            with self._using(stream.handle):
                fn(*[arg if isinstance(arg, int) else self.take(arg) for arg in args])

        return adapted

    @contextlib.contextmanager
    def capture(self, stream):
        self.driver.do("begin_capture", stream, 0)
        try:
            yield
        finally:
            self.driver.do("end_capture", stream, ctypes.byref(ctypes.c_void_p()))


@pytest.fixture
def library(backend):
    return Bare(edges.driver_of(backend))
