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

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    def library_flags(self) -> list[str]:
        """Return the flags for a shared library that needs no C++ library."""
        flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti"]
        flags += ["-fno-threadsafe-statics", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]
        if platform.machine() == "x86_64":
            # A shadow stack would not survive a switch of fibers.
            flags.append("-fcf-protection=none")
            if self.is_zig:
                flags.append("-mcpu=x86_64_v3" if _has_avx2() else "-mcpu=baseline")
            elif _has_avx2():
                flags += ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mlzcnt"]
        elif self.is_zig:
            flags.append("-mcpu=baseline")
        if not self.is_clang:
            # A unique symbol would be shared between loads, and keep them from being unloaded.
            flags += ["-fno-gnu-unique", "-pipe"]
        if sys.platform == "darwin":
            flags += ["-undefined", "dynamic_lookup"]
        return flags

    def run(self, arguments: Sequence[str | Path]) -> None:
        """Run the compiler, or raise `CompileError` with its diagnostics."""
        done = _run([*self.command, *arguments])
        if done.returncode:
            report = done.stdout.strip()
            raise CompileError(report or f"{self.command[0]} ended with status {done.returncode}")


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
def _has_avx2() -> bool:
    try:
        with open("/proc/cpuinfo") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "")
    except OSError:
        return False
    return _AVX2_FEATURES.issubset(flags.split())
