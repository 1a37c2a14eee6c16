"""Builds a pipeline, after another process has survived building it.

wgpu's compiler and the drivers' run inside the process, and some source crashes them or never
gets through: a sum of thousands of terms, or a huge local array.
"""

from __future__ import annotations

import ast
import atexit
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, Final

from ..._compile import Source, cached
from ..._errors import CompileError, DeviceError
from .recipe import Recipe

if TYPE_CHECKING:
    from .driver import Gpu, Pipeline

#: Seconds for one build.
PATIENCE: Final = 120


def check(gpu: Gpu, source: Source) -> None:
    """Raise `CompileError` unless some text is valid."""
    _try(gpu, source, Recipe(source.text))


def build(gpu: Gpu, source: Source, recipe: Recipe) -> Pipeline:
    _try(gpu, source, recipe)
    return gpu.build(recipe)


def _try(gpu: Gpu, source: Source, recipe: Recipe) -> None:
    try:
        cached(partial(_helper.build, gpu, recipe), [], [], [gpu.identity, ascii(recipe)])
    except CompileError as error:
        raise CompileError(_located(str(error), source)) from None


def _located(message: str, source: Source) -> str:
    """Lead with the user's file and line, in place of wgpu's own calls."""
    message = re.sub(r"^Validation Error\s+Caused by:\s+In wgpu\w+\s+", "", message)
    message = re.sub(r"^Shader ('' parsing|validation) error: ", "", message).rstrip()
    place = re.compile(r"(?<=┌─ )\w*(:\d+):\d+")
    line = found[1] if (found := place.search(message)) else ""
    return f"{source.name}{line}: " + place.sub(lambda one: source.name + one[1], message)


class _Helper:
    """The process. It starts when first needed, and `_lock` gives it to one caller at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._ends = ExitStack()

    def build(self, gpu: Gpu, recipe: Recipe) -> bytes:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            if self._ask(gpu, None) is None:
                raise DeviceError(f"the process that tries WGSL first failed: {self._last_words()}")
            answer = self._ask(gpu, tuple(recipe))
            if answer is None:
                words = self._last_words()
                what = f"took over {PATIENCE} s" if "Timeout" in words else f"crashed ({words})"
                raise CompileError(
                    f"the compiler {what}; split long expressions, and move large arrays to storage"
                )
        if answer:
            raise CompileError(answer)
        return b""

    def close(self) -> None:
        self._process = None
        with suppress(OSError):
            self._ends.close()

    def _start(self) -> None:
        self.close()
        self._log: IO[bytes] = self._ends.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-P", "-m", f"{__package__}.trial"]
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log,
                env=os.environ | {"PYTHONPATH": path}, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise DeviceError(f"cannot start the process that tries WGSL first: {error}") from error
        self._ends.enter_context(self._process)
        self._ends.callback(self._process.kill)

    def _ask(self, gpu: Gpu, fields: tuple[object, ...] | None) -> str | None:
        """Return the complaint, which may be empty, or `None` if the process has died."""
        process = self._process
        assert process and process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.write(f"{(gpu.index, PATIENCE, fields)!a}\n".encode())
            process.stdin.flush()
        line = process.stdout.readline()
        return str(ast.literal_eval(line.decode())) if line else None

    def _last_words(self) -> str:
        assert self._process is not None
        status = self._process.wait()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        found = re.search(r"panicked at .*\n.*|^Timeout|^\S*Error: .*", log, re.M)
        return " ".join(found[0].split()) if found else f"exit status {status}"


_helper: Final = _Helper()
atexit.register(_helper.close)
