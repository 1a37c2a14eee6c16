"""PyTorch's CUDA build over the CUDA stand-in.

    python -m tests.standin cuda [--mode unkind] examples/train.py

Under that command, importing PyTorch first loads `runtime.c` in place of NVIDIA's runtime, and then
gives each CUDA operator a twin: its CPU version, run in stream order. Streams, events, copies, both
caching allocators, `record_stream`, DLPack, graphs and autograd stay PyTorch's own. No GPU kernel,
cuBLAS or cuDNN runs, so the numbers are the CPU's, and an operator's cost on the host is no guide.

If an operator or a copy overtakes one that touches the same bytes, that is the breach "race".
Operators count as kernels in the timed mode, under names such as `aten::addmm`.
"""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from typing import Any

from ..build import Missing, build_runtime

GET_IT = (
    "PyTorch's build for CUDA 13 is not installed; it needs no GPU here, and takes 5 GB: "
    "pip install torch==2.14.1"
)


def is_installed() -> bool:
    """Tell without importing PyTorch, which takes seconds and cannot be undone."""
    spec = importlib.util.find_spec("torch")
    if spec is None or not Path(spec.origin).with_name("lib").joinpath("libc10_cuda.so").exists():
        return False
    return any("cu13" in need for need in importlib.metadata.requires("torch") or ())


class _Finder:
    """Has the usual loader import PyTorch, between the two steps that it needs."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            runtime = ctypes.CDLL(str(build_runtime()), ctypes.RTLD_GLOBAL)
            execute(module)
            from . import operators

            operators.install(runtime)

        spec.loader.exec_module = exec_module
        return spec


def watch_import() -> None:
    if "torch" in sys.modules:
        raise Missing("this process has already loaded PyTorch, with NVIDIA's runtime")
    if is_installed():
        sys.meta_path.insert(0, _Finder())
