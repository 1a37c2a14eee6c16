"""Importing and running the examples."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import require_module

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "examples"

#: For tests that take `rig`.
ON_DEVICES = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.needs("cuda_source")]


def load(name, *needs):
    """Import an example under its own name, by which Dask's workers find it too."""
    for module in needs:
        require_module(module)
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    return importlib.import_module(name)


def python(*args, status=0, cwd=ROOT):
    """Run Python on the CPU device, and return the finished process."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "STREAMSCHED_DEVICE": "cpu"}
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def run(name, *args, status=0):
    return python(FOLDER / f"{name}.py", *args, status=status)
