"""Runs a launch in Triton's interpreter, in place, on a device whose memory is the host's.

Left alone, the interpreter gives Python's meaning to `and`, `min`, loop counters and float
arguments, where the compiler gives them another. Here they get the compiler's.
"""

from __future__ import annotations

import ast
import functools
import itertools
import operator
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Final

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice as any_libdevice
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter

from .._errors import CompileError, DeviceError, Error, HazardError
from . import compiler, operations
from .signature import Path, Signature
from .source import Source, outer_names

_SEMANTIC: Final = interpreter.interpreter_semantic
_BUILDER: Final = operations.Builder()


class Interpreted:
    """A kernel for one signature. `compiler.language` guards it."""

    def __init__(self, source: Source, signature: Signature) -> None:
        self._source, self._signature = source, signature
        self._fn = source.functions[0]
        self._rewritten: dict[Any, Callable[..., Any]] = {}

    def run(self, grid: Sequence[int], arguments: Sequence[bytes], reach: operations.Reach) -> None:
        """Run each program in turn. `arguments` has the bytes of each slot."""
        with compiler.language, _patched(self._rewritten, reach):
            _BUILDER.set_grid_dim(*grid)
            bound = self._bind(arguments)
            for z, y, x in itertools.product(*map(range, reversed(grid))):
                _BUILDER.set_grid_idx(x, y, z)
                try:
                    self._fn(*bound.args, **bound.kwargs)
                except Exception as error:
                    raise self._blame((x, y, z), error) from error

    def _bind(self, arguments: Sequence[bytes]) -> Any:
        values: dict[Path, Any] = dict(self._signature.constants)
        for slot, data in zip(self._signature.slots, arguments, strict=False):
            kind = tl.str_to_ty(slot.type, None)
            values[slot.path] = _scalar(np.frombuffer(data, operations.dtype_of(kind))[0], kind)

        def gather(path: Path, kind: Any) -> Any:
            if not isinstance(kind, tuple):
                return values[path]
            items = [gather((*path, at), one) for at, one in enumerate(kind)]
            return getattr(kind, "_make", tuple)(items)

        bound = self._fn.signature.bind_partial()
        for at, (name, kind) in enumerate(self._signature.types.items()):
            bound.arguments[name] = gather((at,), kind)
        return bound

    def _blame(self, program: tuple[int, int, int], error: Exception) -> Error:
        files = {fn.fn.__code__.co_filename for fn in self._source.functions}
        frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename in files]
        where = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        name, line = self._fn.__name__, f"\n    {frames[-1].line}" if frames else ""
        if isinstance(error, HazardError):
            return HazardError(f"{where}program {program} of {name} {error}{line}")
        if isinstance(error, NotImplementedError):
            return CompileError(f"{where}{name} runs only on a GPU: {error}{line}")
        cause = f"failed in Triton's interpreter: {error!r}"
        return DeviceError(f"{where}program {program} of {name} {cause}{line}")


def _scalar(value: Any, kind: Any) -> Any:
    data = np.array([value], operations.dtype_of(kind))
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


@contextmanager
def _patched(rewritten: dict[Any, Callable[..., Any]], reach: operations.Reach) -> Iterator[None]:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if function.fn not in rewritten:
            rewritten[function.fn] = _rewrite(compiler.jit_function(function))
        return rewritten[function.fn](*args, **kwargs)

    def bind(function: Any, instance: object, owner: object = None) -> Any:
        return function if instance is None else functools.partial(call, function, instance)

    with ExitStack() as stack:
        scope = interpreter._LangPatchScope()
        stack.callback(scope.restore)
        scope.set_attr(_BUILDER, "reach", reach)
        scope.set_attr(_SEMANTIC, "builder", _BUILDER)
        scope.set_attr(interpreter, "interpreter_builder", _BUILDER)
        # This patches the modules that it finds among a function's globals.
        scope = interpreter._patch_lang(types.SimpleNamespace(__globals__={0: tl, 1: tl.core}))
        stack.callback(scope.restore)
        scope.set_attr(triton.JITFunction, "__call__", call)
        scope.set_attr(triton.JITFunction, "__get__", bind)
        scope.set_attr(interpreter.InterpretedFunction, "__call__", call)
        for module in (tl, tl.core):
            scope.set_attr(module, "range", _range)
        for owner, name, replacement in (*operations.PATCHES, *_library()):
            scope.set_attr(owner, name, replacement)
        with np.errstate(all="ignore"):
            yield


@functools.cache
def _library() -> list[tuple[object, str, object]]:
    """The compiler swaps the portable `libdevice`, which is empty, for its target's."""
    return [
        (module, name, functools.partial(function, _semantic=_SEMANTIC))
        for name, function in vars(libdevice).items()
        if tl.core.is_builtin(function)
        for module in (libdevice, any_libdevice)
    ]


def _rewrite(fn: Any) -> Callable[..., Any]:
    """Triton's own rewriter would lose a closure, and add its globals to the user's module."""
    tree = fn.parse()
    (definition,) = tree.body
    arguments = definition.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    definition.returns, arguments.defaults = None, []
    arguments.kw_defaults = [None] * len(arguments.kwonlyargs)
    tree = ast.fix_missing_locations(_Logic().visit(interpreter.ASTTransformer().visit(tree)))
    ast.increment_lineno(tree, compiler.first_line(fn) - 1)
    names = {name: _as_patched(value) for name, value in outer_names(fn).items()}
    namespace, defined = _NAMESPACE | names, dict[str, Any]()
    exec(compile(tree, fn.fn.__code__.co_filename, "exec"), namespace, defined)
    function: types.FunctionType = defined[definition.name]
    function.__defaults__, function.__kwdefaults__ = fn.fn.__defaults__, fn.fn.__kwdefaults__
    return function


def _as_patched(value: Any) -> Any:
    """A name from `from triton.language import load` would miss the patches."""
    home = getattr(value, "__module__", None) or ""
    if not home.startswith("triton.language") or not callable(value):
        return value
    return getattr(sys.modules[home], getattr(value, "__name__", ""), value)


class _Logic(ast.NodeTransformer):
    """Python would take a block of truth values for a single true one."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        operands = [ast.Lambda(nothing, value) for value in node.values]
        return self._call("_combine", node, ast.Constant(isinstance(node.op, ast.Or)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return self._call("_negate", node, node.operand) if isinstance(node.op, ast.Not) else node

    def _call(self, name: str, node: ast.AST, *args: ast.expr) -> ast.AST:
        return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(args), []), node)


def _combine(is_or: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) == is_or:
            return value
    method = tl.tensor.logical_or if is_or else tl.tensor.logical_and
    return functools.reduce(method, tensors) if tensors else value


def _negate(value: Any) -> Any:
    return value.__not__() if isinstance(value, tl.tensor) else not value


def _extreme(plain: Callable[..., Any], elementwise: str, *values: Any) -> Any:
    if any(isinstance(value, tl.tensor) for value in values):
        return functools.reduce(getattr(tl, elementwise), values)
    return plain(*values)


def _range(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **more: Any) -> Any:
    """Count in tensors, which divide towards zero and wrap around."""
    start, stop = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds = start, stop, 1 if step is None else step
    kinds = (_SEMANTIC.to_tensor(bound).dtype for bound in bounds)
    kind = functools.reduce(_SEMANTIC.integer_promote_impl, kinds)
    return (_scalar(count, kind) for count in range(*map(operator.index, bounds)))


#: What rewritten code calls.
_NAMESPACE: Final = {
    "interpreter_semantic": _SEMANTIC,
    "_InterpreterComparison": getattr(interpreter, "_InterpreterComparison", None),
    "_combine": _combine,
    "_negate": _negate,
    "range": _range,
    "min": functools.partial(_extreme, min, "minimum"),
    "max": functools.partial(_extreme, max, "maximum"),
}
