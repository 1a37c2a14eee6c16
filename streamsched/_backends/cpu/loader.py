"""Loads shared libraries from bytes, and first of all the runtime that they need."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..._compile import cached
from ..._errors import CompileError
from .toolchain import find_compiler

FOLDER = Path(__file__).parent

_serials = itertools.count()
_runtime_lock = threading.Lock()


def pack(libraries: Sequence[bytes]) -> bytes:
    return b"".join(len(library).to_bytes(8) + library for library in libraries)


def unpack(image: bytes) -> Iterator[bytes]:
    while image:
        end = 8 + int.from_bytes(image[:8])
        yield image[8:end]
        image = image[end:]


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
            fix = (
                "define it, or pass the source that does in link="
                if "symbol" in cause
                else "set TMPDIR to a folder that programs may run from"
            )
            raise CompileError(f"cannot load the compiled kernels: {cause}; {fix}") from None


@functools.cache
def digest_of(*patterns: str) -> str:
    """Return a digest of some of our own files, for cache keys."""
    paths = (path for pattern in patterns for path in sorted(FOLDER.glob(pattern)))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


def load_runtime() -> None:
    """Build and load the runtime, once. It stays, since it has threads and signal handlers."""
    with _runtime_lock:
        _runtime()


@functools.cache
def _runtime() -> ctypes.CDLL:
    compiler = find_compiler()
    flags = ["-std=c++17", "-O2", "-g0", "-pthread", *compiler.library_flags()]

    def build() -> bytes:
        with tempfile.TemporaryDirectory(prefix="streamsched-") as folder:
            output = Path(folder, "runtime.so")
            compiler.run([*flags, FOLDER / "runtime" / "runtime.cpp", "-o", output])
            return output.read_bytes()

    identity = [compiler.version, os.uname().machine, *flags, digest_of("abi.h", "runtime/*")]
    return open_library(cached(build, (), (), identity), os.RTLD_GLOBAL)
