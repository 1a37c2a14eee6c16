"""What the tests of the compilers and of the GPU back ends share."""

import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from streamsched._compile import Program
from streamsched._compile.cuda.compiler import Nvrtc
from streamsched._compile.hip.compiler import Hiprtc
from tests.standin.build import GET_ROCM
from tests.support import require, require_module

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """An empty compile cache, for each test of a module that imports this."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("STREAMSCHED_CACHE_DIR", str(folder))
    return folder


def rocm_folder():
    require_module("rocm.bindings")
    require_module("msgpack")
    folder = os.environ.get("STREAMSCHED_TEST_ROCM", "")
    found = folder and Path(folder, "lib", "libhiprtc.so").exists()
    require(found, GET_ROCM)
    return folder


@functools.cache
def compiler_for(arch):
    """Return the real compiler for an NVIDIA or an AMD architecture."""
    if arch.startswith("sm_"):
        require_module("cuda.bindings")
        return Nvrtc(arch)
    # hip-python reads the variable when it first opens a library.
    with mock.patch.dict(os.environ, ROCM_PATH=rocm_folder()):
        return Hiprtc(arch)


def build(arch, source, *names, **more):
    return compiler_for(arch).compile(Program(source, names, **more))


def run_python(code, **environment):
    """Run code in a process that has loaded no driver, and return what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
