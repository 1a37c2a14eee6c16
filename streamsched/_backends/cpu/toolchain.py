"""Finds a C++ compiler and runs it."""

from __future__ import annotations

import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._errors import CompileError

_FIX = "install g++ or clang++, or run: pip install 'streamsched[compiler]'"
_AVX2_FEATURES = frozenset({"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"})


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    #: What `--version` prints.
    version: str
    is_zig: bool

    def identity(self) -> list[str]:
        """Return all that its output depends on, for cache keys."""
        return [self.version, platform.machine(), *self._flags()]

    def build(self, text: str, flags: Sequence[str]) -> bytes:
        """Return a shared library, or raise `CompileError` with the diagnostics."""
        with tempfile.TemporaryDirectory(prefix="streamsched-") as folder:
            source, output = Path(folder, "source"), Path(folder, "library.so")
            source.write_text(text, encoding="ascii")
            done = _run(
                [*self.command, *self._flags(), *flags, source, "-o", output, *self._libraries()]
            )
            if done.returncode:
                report = done.stdout.strip()[:4000] or f"it ended with status {done.returncode}"
                raise CompileError(
                    f"{self.command[0]} could not build for the CPU device: {report}"
                )
            return output.read_bytes()

    def _flags(self) -> list[str]:
        flags = ["-shared", "-fPIC", "-g0", "-pipe", "-fvisibility=hidden", "-fno-stack-protector"]
        flags += [
            "-U_FORTIFY_SOURCE",
            "-fno-math-errno",
            "-fno-strict-aliasing",
            "-fwrapv",
            "-ffp-contract=off",
        ]
        if self.is_zig:
            flags += [
                "-fno-sanitize=undefined",
                "-mcpu=x86_64_v3" if has_avx2() else "-mcpu=baseline",
            ]
        elif has_avx2():
            flags += ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mlzcnt"]
        return flags + ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")

    def _libraries(self) -> list[str]:
        if self.is_zig or sys.platform != "linux":
            return ["-lm"]
        # Leaving out the C++ library halves the time that linking takes.
        return ["-nodefaultlibs", "-lm", "-lpthread", "-lc", "-lgcc"]


def find_compiler() -> Compiler:
    """Return `$CXX`, else the system's compiler, else that of the `ziglang` package."""
    if chosen := os.environ.get("CXX", "").strip():
        return _identify(tuple(shlex.split(chosen)))
    for name in ("c++", "g++", "clang++"):
        if path := shutil.which(name):
            try:
                return _identify((path,))
            except CompileError:
                continue  # macOS has a `c++` even where no compiler is installed.
    zig = importlib.util.find_spec("ziglang")
    if zig is None or zig.origin is None:
        raise CompileError(f"the CPU device needs a C++ compiler for kernels; {_FIX}")
    return _identify((str(Path(zig.origin).with_name("zig")), "c++"))


@functools.cache
def _identify(command: tuple[str, ...]) -> Compiler:
    is_zig = command[-1] == "c++" and any(Path(w).stem in ("zig", "ziglang") for w in command)
    if is_zig:
        # `zig c++` would first spend a minute building a C++ library that is not needed.
        command = (*command[:-1], "cc")
    done = _run([*command, "--version"])
    if done.returncode:
        raise CompileError(f"{shlex.join(command)} is not a working compiler; check $CXX, {_FIX}")
    return Compiler(command, done.stdout, is_zig)


def _run(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise CompileError(
            f"cannot run the compiler {command[0]}: {error.strerror}; check $CXX, {_FIX}"
        ) from error


@functools.cache
def has_avx2() -> bool:
    try:
        with open("/proc/cpuinfo") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return False
    return _AVX2_FEATURES.issubset(flags.split())
