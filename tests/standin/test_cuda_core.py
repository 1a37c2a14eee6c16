"""Another library, cuda.core, runs over the CUDA stand-in."""

import ctypes

import numpy as np
import pytest

from tests.support import require_module

SOURCE = "template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }"


@pytest.mark.parametrize("target", ["cubin", "ptx"])
def test_cuda_core_compiles_copies_and_launches(raw_cuda, target):
    core = require_module("cuda.core")
    device = core.Device(0)
    device.set_current()
    assert "stand-in" in device.name
    program = core.Program(SOURCE, "c++", core.ProgramOptions(arch=f"sm_{device.arch}"))
    kernel = program.compile(target, name_expressions=["scale<float>"]).get_kernel("scale<float>")
    stream = device.create_stream()
    host = core.LegacyPinnedMemoryResource().allocate(16)
    buffer = device.allocate(16, stream=stream)
    values = np.frombuffer((ctypes.c_char * 16).from_address(int(host.handle)), "float32")
    values[:] = 1, 2, 3, 4
    buffer.copy_from(host, stream=stream)
    core.launch(stream, core.LaunchConfig(grid=1, block=4), kernel, buffer, np.float32(2))
    buffer.copy_to(host, stream=stream)
    event = stream.record()
    stream.sync()
    assert event.is_done
    assert values.tolist() == [2, 4, 6, 8]
    buffer.close(stream)
    host.close()
