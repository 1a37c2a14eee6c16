"""Loads shared libraries from bytes, and first of all the runtime that they need."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import tempfile
import threading
from pathlib import Path

from ..._compile import cached
from ..._errors import CompileError
from .toolchain import find_compiler

RUNTIME = Path(__file__).with_name("runtime")
_FLAGS = "-x", "c++", "-std=c++17", "-O3", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"

_serials = itertools.count()
_runtime_lock = threading.Lock()


def open_library(library: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    """Load a copy of a library that shares nothing with any other load of it."""
    # The loader knows libraries by name, so no name is used twice.
    with tempfile.NamedTemporaryFile(prefix="streamsched-", suffix=f"-{next(_serials)}.so") as file:
        file.write(library)
        file.flush()
        try:
            return ctypes.CDLL(file.name, mode | os.RTLD_NOW)
        except OSError as error:
            cause = str(error).replace(f"{file.name}: ", "")
            raise CompileError(
                f"cannot load the compiled kernels: {cause}; "
                "set TMPDIR to a folder that programs may run from"
            ) from None


@functools.cache
def digest_of(*patterns: str) -> str:
    """Return a digest of some of our own files, for cache keys."""
    paths = (path for pattern in patterns for path in sorted(RUNTIME.parent.glob(pattern)))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def load_runtime() -> None:
    """Build and load the runtime, once. It stays, since it has threads and signal handlers."""
    with _runtime_lock:
        _runtime()


@functools.cache
def _runtime() -> ctypes.CDLL:
    compiler = find_compiler()
    build = functools.partial(
        compiler.build, '#include "runtime.cpp"\n', [*_FLAGS, "-iquote", str(RUNTIME)]
    )
    identity = [*compiler.identity(), *_FLAGS, digest_of("abi.h", "runtime/*")]
    return open_library(cached(build, (), (), identity), os.RTLD_GLOBAL)
