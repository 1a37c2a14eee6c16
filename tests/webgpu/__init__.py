"""The WebGPU back end, as the suites for every back end need it.

It is the real one, except that `tests.kernels.SOURCE` compiles to its WGSL twins, and that a gate
stalls the queue's thread, since no WGSL kernel can watch the host.
"""

import contextlib
import ctypes
import dataclasses
import functools
import time
from pathlib import Path

import pytest

import streamsched as ss
from streamsched._backends import platform, resolve
from streamsched._backends.webgpu import WebgpuPlatform
from streamsched._backends.webgpu.backend import WebgpuBackend
from tests import kernels
from tests.support import require, require_module

TWINS = Path(__file__).with_name("kernels.wgsl")
MARKS = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.on("webgpu")]
_GATE_SECONDS = 30


def device():
    """Return `webgpu:0`, or skip the test (in CI, fail it) if there is none."""
    require_module("wgpu")
    found = _search()
    require(isinstance(found, ss.Device), str(found))
    return found


@functools.cache
def _search():
    with contextlib.suppress(ImportError):
        import triton  # noqa: F401  (It crashes if lavapipe is loaded first.)
    try:
        return platform("webgpu").devices()[0]
    except ss.DeviceUnavailableError as error:
        return str(error)


def devices(names="webgpu"):
    """Return those named, or for plain `webgpu` two that are both `webgpu:0` underneath."""
    real = [device()] * 2 if names == "webgpu" else resolve(names.split(","))
    rigged = _Platform(real)
    return [dataclasses.replace(one, index=at, _platform=rigged) for at, one in enumerate(real)]


class _Platform(WebgpuPlatform):
    def __init__(self, real):
        self._real = real

    def open(self, devices):
        return _Backend(devices, [platform("webgpu").gpu(self._real[one.index]) for one in devices])


class _Backend(WebgpuBackend):
    default_streams = 4  # As tests that name streams, or count edges, expect.

    def compile(self, device, program):
        if program.source != kernels.SOURCE:
            return super().compile(device, program)
        library = super().compile(device, dataclasses.replace(program, source=TWINS, options=()))
        if "gate" in library.functions:
            # Not every adapter has WGSL's u64.
            gate = library.functions["gate"]
            flag = dataclasses.replace(gate.parameters[0], kind="scalar", dtype="uint64")
            gate.parameters = (flag, *gate.parameters[1:])
            gate.is_gate = True
        return library

    def launch(self, stream, command):
        if hasattr(command.function, "is_gate"):
            flag = ctypes.c_int.from_address(int.from_bytes(command.parameters[:8], "little"))
            stream.actions.append(functools.partial(_stall, flag))
        super().launch(stream, command)


def _stall(flag, batcher):
    batcher.drain()
    deadline = time.monotonic() + _GATE_SECONDS
    while not flag.value:
        if time.monotonic() > deadline:
            flag.value = -1
        time.sleep(0.001)
