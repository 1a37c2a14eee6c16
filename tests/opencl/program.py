"""The test kernels' OpenCL C twins, with parameter types from `clGetKernelArgInfo`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyopencl as cl

from streamsched._backends.program import CacheConfig, Function, Library
from streamsched._compile import Parameter, Program
from streamsched._errors import CompileError
from tests.kernels import NAMES, SOURCE

_TWINS = Path(__file__).with_name("kernels.cl")
_RENAMED = {"mix": "mix_"}  # built into OpenCL C
_DTYPES = {"int": "int32", "float": "float32", "ulong": "uint64"}


def _parameters(kernel: cl.Kernel) -> Iterator[Parameter]:
    info, end = cl.kernel_arg_info, 0
    indices = iter(range(kernel.num_args))
    for index in indices:
        spelling = kernel.get_arg_info(index, info.TYPE_NAME)
        dtype = np.dtype(_DTYPES[spelling.rstrip("*")])
        size = 8 if spelling.endswith("*") else dtype.itemsize
        offset = end + -end % size
        end = offset + size
        if not spelling.endswith("*"):
            yield Parameter("scalar", spelling, offset, size, dtype.name)
            continue
        next(indices)  # the array's offset
        qualifiers = kernel.get_arg_info(index, info.TYPE_QUALIFIER)
        const = bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
        spelling = "const " * const + spelling
        yield Parameter(
            "pointer", spelling, offset, size, dtype.name, const, dtype.itemsize, dtype.alignment
        )


class OpenClFunction(Function):
    """Arguments are state of the kernel object, so `lock` covers setting them and enqueueing."""

    def __init__(self, name: str, program: cl.Program, max_threads: int) -> None:
        self.name = name
        self.kernel = cl.Kernel(program, _RENAMED.get(name, name))
        self.lock = threading.Lock()
        self.parameters = tuple(_parameters(self.kernel))
        self.registers = self.static_shared_memory = 0
        self.max_threads_per_block = max_threads

    def set_cache_config(self, config: CacheConfig) -> None:
        """A hint, for which OpenCL has no counterpart."""


class OpenClLibrary(Library):
    def __init__(self, context: cl.Context, program: Program, max_threads: int) -> None:
        if program.source != SOURCE or program.link:
            raise CompileError("OpenCL has twins only for tests.kernels.SOURCE")
        if unknown := [name for name in program.names if name not in NAMES]:
            raise CompileError(f"there is no kernel {unknown[0]}; there are {', '.join(NAMES)}")
        # A program from PyOpenCL's cache of binaries has no argument information.
        built = cl.Program(context, _TWINS.read_text())
        built.build(["-cl-kernel-arg-info"], cache_dir=False)
        self.functions = {name: OpenClFunction(name, built, max_threads) for name in program.names}

    def symbol(self, name: str) -> tuple[int, int]:
        raise ValueError(f"there is no global {name!r}; the module has none")

    def unload(self) -> None:
        self.functions = {}
