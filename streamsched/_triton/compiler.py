"""Triton's compiler. This file has its private names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import triton
from triton.backends.amd.compiler import HIPOptions
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable as JITCallable

from .._backends import GPU_BACKENDS, Device
from .._errors import CompileError
from .._ptx import BLOCKWISE

if TYPE_CHECKING:
    from .signature import Signature

#: Each device ignores those of the other vendor.
OPTIONS: Final = frozenset(
    field.name for kind in (CUDAOptions, HIPOptions) for field in dataclasses.fields(kind)
)
#: What the CPU device runs. It has no clusters, and no delay for stages to hide.
HOST_TARGET: Final = GPUTarget("cuda", 89, 32)
HOST_OPTIONS: Final = {"num_ctas": 1, "num_stages": 1}
_TENSOR_MEMORY_COLUMNS: Final = 512


class Compiled(NamedTuple):
    image: bytes
    symbol: str
    threads: int
    shared_memory: int
    #: The blocks that run each program, as a cluster.
    blocks: int
    #: Bytes for each block.
    scratch: int
    cooperative: bool


def jit_function(value: object) -> Any:
    """Return a `@triton.jit` function as the compiler takes it, or `None` for anything else."""
    if isinstance(value, InterpretedFunction):
        name = value.fn.__name__
        raise CompileError(
            f"{name}: Triton compiles nothing while TRITON_INTERPRET is set; unset it"
        )
    return value if isinstance(value, triton.JITFunction) else None


def compiled_globals(fn: Any) -> list[tuple[dict[str, Any], str, Any]]:
    """Return the globals as Triton first saw them, which may be for another scheduler."""
    return [(scope, name, value) for (name, _), (value, scope) in fn.used_global_vals.items()]


def compile_for(device: Device, functions: Sequence[Any], signature: Signature) -> Compiled:
    """Compile the first of the functions, through Triton's own disk cache."""
    fn = functions[0]
    target, options = HOST_TARGET, _options(fn, signature)
    if on_gpu := device.backend in GPU_BACKENDS:
        arch = int(device.arch[3:]) if device.backend == "cuda" else device.arch.partition(":")[0]
        target = GPUTarget(device.backend, arch, device.limits.warp_size)
    with _blaming(functions):
        source = _source(fn, signature, make_backend(target))
        kernel = triton.compile(source, target, options if on_gpu else options | HOST_OPTIONS)
    facts = kernel.metadata
    if facts.profile_scratch_size:
        raise CompileError(f"{fn.__name__}: it is instrumented, and needs Triton's own launcher")
    if (columns := getattr(facts, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS:
        raise too_large(fn, "columns of tensor memory", columns, _TENSOR_MEMORY_COLUMNS)
    threads, scratch = facts.num_warps * facts.warp_size, getattr(facts, "global_scratch_size", 0)
    together = facts.num_ctas, scratch or 0, facts.launch_cooperative_grid
    image = kernel.kernel if on_gpu else host_image(kernel)
    return Compiled(image, facts.name, threads, facts.shared, *together)


def host_image(kernel: Any) -> bytes:
    return f"{kernel.asm['ptx']}\n{BLOCKWISE}\n".encode()


def too_large(fn: Any, what: str, needed: int, limit: int) -> CompileError:
    return CompileError(
        f"{place(fn, 1)}: {fn.__name__} needs {needed:,} {what}, and the device allows {limit:,}; "
        f"lower its block sizes, num_warps or num_stages"
    )


def place(fn: Any, line: int) -> str:
    """Return the file and the line there, of a line that is counted from a function's `def`."""
    return f"{fn.fn.__code__.co_filename}:{first_line(fn) + line - 1}"


def first_line(fn: Any) -> int:
    decorators = next(at for at, text in enumerate(fn.raw_src) if text.lstrip().startswith("def "))
    return int(fn.starting_line_number) + decorators


def _source(fn: Any, signature: Signature, backend: Any) -> Any:
    # Only AMD's back end knows the letter S, and only uses it unless told not to.
    unwanted = "" if triton.knobs.amd.use_buffer_ops else "S"
    hints = {slot.path: slot.hints.rstrip(unwanted) for slot in signature.slots}
    attributes = {path: backend.parse_attr(letters) for path, letters in hints.items()}
    return ASTSource(fn, signature.types, signature.constants, attributes)


def _options(fn: Any, signature: Signature) -> dict[str, Any]:
    debug = signature.options.get("debug", fn.debug) or triton.knobs.runtime.debug
    # Left unsaid, this default draws a warning, which on a worker could only fail the task.
    fusion = {"enable_fp_fusion": triton.knobs.language.default_fp_fusion}
    return fusion | signature.options | {"debug": bool(debug)}


@contextmanager
def _blaming(functions: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise CompileError(_explain(functions, error)) from error


def _explain(functions: Sequence[Any], error: BaseException) -> str:
    """Triton counts lines from each `def`, and chains an error for each call on the way."""
    lines, reason = [], str(error) or repr(error)
    link: BaseException | None = error
    while isinstance(link, CompilationError):
        reason = link.error_message or reason
        fn = next((one for one in functions if one.src == link.src), None)
        if fn is not None and (line := getattr(link.node, "lineno", None)):
            lines.append((place(fn, line), fn.src.splitlines()[line - 1].strip()))
        link = link.__cause__
    root = functions[0]
    *callers, (where, text) = lines or [(place(root, 1), root.src.splitlines()[0])]
    called = "".join(f"\ncalled from {caller}\n    {call}" for caller, call in reversed(callers))
    return f"{where}: {root.__name__} does not compile: {reason}\n    {text}{called}"
