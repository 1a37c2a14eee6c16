"""Triton's compiler. With the interpreter's two files, this has its private names."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import triton
from triton._C.libtriton import ir
from triton.backends.amd.compiler import HIPOptions
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import ASTSource, CompilationError, make_backend
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITCallable as JITCallable

from .._backends import Device
from .._errors import CompileError

if TYPE_CHECKING:
    from .signature import Signature

#: Each device ignores those of the other vendor.
OPTIONS: Final = frozenset(
    field.name for kind in (CUDAOptions, HIPOptions) for field in dataclasses.fields(kind)
)
#: The interpreter patches `triton.language` for the whole process, so it cannot run beside
#: the compiler or itself. Only workers take this, and a capture.
language: Final = threading.Lock()

#: What a kernel is checked against where there is no GPU, with either vendor's 8-bit floats.
_ANY_GPU: Final = GPUTarget("cuda", 90, 32)
_ANY_FLOAT8: Final = ("fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16")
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
    if isinstance(value, InterpretedFunction):  # What the decorator makes under TRITON_INTERPRET.
        return triton.JITFunction(value.fn, **value.kwargs)
    return value if isinstance(value, triton.JITFunction) else None


def is_interpreted_only() -> bool:
    return isinstance(triton.language.sum, InterpretedFunction)


def compiled_globals(fn: Any) -> list[tuple[dict[str, Any], str, Any]]:
    """Return the globals as Triton first saw them, which may be for another scheduler."""
    return [(scope, name, value) for (name, _), (value, scope) in fn.used_global_vals.items()]


def compile_for(device: Device, functions: Sequence[Any], signature: Signature) -> Compiled:
    """Compile the first of the functions, through Triton's own disk cache."""
    fn = functions[0]
    if is_interpreted_only():
        raise CompileError(f"{fn.__name__}: Triton compiles nothing while TRITON_INTERPRET is set")
    arch = int(device.arch[3:]) if device.backend == "cuda" else device.arch.partition(":")[0]
    target = GPUTarget(device.backend, arch, device.limits.warp_size)
    with language, _blaming(functions):
        source = _source(fn, signature, make_backend(target))
        kernel = triton.compile(source, target, _options(fn, signature))
    facts = kernel.metadata
    if facts.profile_scratch_size:
        raise CompileError(f"{fn.__name__}: it is instrumented, and needs Triton's own launcher")
    if (columns := getattr(facts, "tmem_size", None) or 0) > _TENSOR_MEMORY_COLUMNS:
        raise too_large(fn, "columns of tensor memory", columns, _TENSOR_MEMORY_COLUMNS)
    threads, scratch = facts.num_warps * facts.warp_size, getattr(facts, "global_scratch_size", 0)
    together = facts.num_ctas, scratch or 0, facts.launch_cooperative_grid
    return Compiled(kernel.kernel, facts.name, threads, facts.shared, *together)


def check(functions: Sequence[Any], signature: Signature) -> None:
    """Run only the front end, since the interpreter lets much pass that no GPU would run."""
    if is_interpreted_only():
        return
    fn, backend = functions[0], make_backend(_ANY_GPU)
    with language, _blaming(functions):
        given = _options(fn, signature) | {"supported_fp8_dtypes": _ANY_FLOAT8}
        options, context = backend.parse_options(given), ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        source = _source(fn, signature, backend)
        source.hash()  # This notes the globals.
        helpers = backend.get_codegen_implementation(options), backend.get_module_map()
        source.make_ir(_ANY_GPU, options, *helpers, context)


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
