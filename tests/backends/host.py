"""Drives the CPU and simulator back ends by hand."""

import ctypes
import struct
import sys

import numpy as np
import pytest

from streamsched._backends.commands import Launch
from streamsched._backends.cpu import HostLibrary, abi, read_host_image
from streamsched._compile import Program

from ..support import require_module


def load(source, *names, options=(), link=()):
    return HostLibrary(*read_host_image(Program(source, names, options, link)))


def load_with(compiler, source, *names):
    """Load a source as the `"system"` compiler builds it, or as `"ziglang"` does."""
    with pytest.MonkeyPatch.context() as patch:
        if compiler == "ziglang":
            require_module("ziglang")
            patch.setenv("CXX", f"'{sys.executable}' -m ziglang c++")
        return load(source, *names)


def launch(function, *args, grid=1, block=1, shared=0, touches=(), **together):
    packed = b""
    for parameter, arg in zip(function.parameters, args, strict=True):
        if parameter.kind == "pointer":
            data = struct.pack("P", arg.ctypes.data if isinstance(arg, np.ndarray) else arg)
        else:
            data = np.asarray(
                arg, None if parameter.kind == "struct" else parameter.dtype
            ).tobytes()
        packed = packed.ljust(parameter.offset, b"\0") + data
    return Launch(function, _extent(grid), _extent(block), shared, packed, touches, **together)


def run(function, *args, **shape):
    """Run a kernel on this thread, on NumPy arrays."""
    function.run(launch(function, *args, **shape), abi.Control())


def view(address, count, dtype="int32"):
    nbytes = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), dtype)


def _extent(value):
    return (*np.atleast_1d(value).tolist(), 1, 1)[:3]
