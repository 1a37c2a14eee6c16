"""Finds the pointers through which a kernel may write.

A task's accesses are fixed at the call, long before its kernel is compiled, so this follows the
pointers through the source. One that goes anywhere but into a load counts as written.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, Final

from .compiler import jit_function
from .signature import Signature
from .source import lookup, outer_names, parse

#: The kernel's parameters that a value may point into.
_Roots = frozenset[str]
_NOTHING: Final[_Roots] = frozenset()

# Triton's functions and methods, by what they do with a pointer.
_ONLY_READ: Final = {"load", "atomic_load", "load_tensor_descriptor"}
_IGNORE: Final = {"assume", "device_assert", "device_print", "static_assert", "static_print"}
_PASS_ON: Final = {
    "add", "advance", "broadcast", "broadcast_to", "cast", "expand_dims", "make_block_ptr",
    "make_tensor_descriptor", "max_constancy", "max_contiguous", "multiple_of", "permute",
    "reshape", "to", "trans", "view", "where",
}  # fmt: skip
_PYTHONS: Final = {"isinstance", "len", "print"}
_DESCRIPTIONS: Final = {"block_shape", "block_type", "dtype", "numel", "shape", "type"}
_COMBINATIONS: Final = (
    ast.BinOp, ast.BoolOp, ast.IfExp, ast.List, ast.Starred, ast.Subscript, ast.Tuple, ast.UnaryOp,
)  # fmt: skip
_MAX_DEPTH: Final = 32
_UNKNOWN: Final = object()


def written(fn: Any, signature: Signature) -> set[str]:
    """Return the names of the parameters that hold such pointers."""
    pointers = {slot.name: frozenset([slot.name]) for slot in signature.slots if slot.is_pointer}
    if signature.options.get("ir_override"):
        return set(pointers)
    given = signature.constants.items()
    constants = {fn.arg_names[path[0]]: value for path, value in given if len(path) == 1}
    return _Flow(fn, pointers, constants, set(), 0).written


class _Flow:
    """One call of one function."""

    def __init__(
        self,
        fn: Any,
        roots: dict[str, _Roots],
        constants: dict[str, Any],
        written: set[str],
        depth: int,
    ) -> None:
        self.written = written
        self.returned = _NOTHING
        self._roots, self._depth = roots, depth
        definition, _, assigned, _ = parse(fn.src)
        self._constants = {name: constants[name] for name in constants.keys() - assigned}
        self._namespace = outer_names(fn) | self._constants
        self._run(definition.body)

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, value)
                case ast.AugAssign(target, _, value):
                    self._bind(target, self._value(target) | self._value(value))
                case ast.If(test, body, otherwise):
                    self._branch(test, body, otherwise)
                case ast.For(target, items, body, []):
                    self._bind(target, self._value(target) | self._value(items))
                    self._loop(body)
                case ast.While(test, body, []):
                    self._loop([ast.Expr(test), *body, ast.Expr(test)])
                case ast.Return(ast.expr() as value):
                    self.returned |= self._value(value)
                case ast.Expr(value) | ast.Assert(value):
                    self._value(value)
                case _:
                    self._lose_track(statement)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
                for one, roots in zip(targets, [*map(self._value, values)], strict=True):
                    self._bind(one, roots)
            case _:
                self._bind(target, self._value(value))

    def _bind(self, target: ast.expr, roots: _Roots) -> None:
        if isinstance(target, ast.Name):
            self._roots[target.id] = roots
        elif isinstance(target, ast.Tuple):
            for one in target.elts:
                self._bind(one, roots)
        else:
            self.written |= roots
            self._lose_track(target)

    def _branch(self, test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        if (outcome := self._fold(test)) is not _UNKNOWN:
            return self._run(body if outcome else otherwise)
        self._value(test)
        before = self._roots.copy()
        self._run(body)
        taken, self._roots = self._roots, before
        self._run(otherwise)
        return self._merge(taken)

    def _loop(self, body: list[ast.stmt]) -> None:
        before = None
        while before != self._roots:
            before = self._roots.copy()
            self._run(body)
            self._merge(before)

    def _merge(self, other: dict[str, _Roots]) -> None:
        for name, roots in other.items():
            self._roots[name] = self._roots.get(name, _NOTHING) | roots

    def _fold(self, node: ast.expr) -> Any:
        """Return an expression's value, if the constant arguments alone decide it."""
        if any(isinstance(one, ast.Call | ast.NamedExpr) for one in ast.walk(node)):
            return _UNKNOWN
        try:
            code = compile(ast.Expression(node), "<constexpr>", "eval")
            return eval(code, {"__builtins__": {}}, self._constants)
        except Exception:
            return _UNKNOWN

    def _value(self, node: ast.expr) -> _Roots:
        if isinstance(node, ast.Name):
            return self._roots.get(node.id, _NOTHING)
        if isinstance(node, ast.Constant):
            return _NOTHING
        if isinstance(node, ast.Call):
            return self._call(node)
        if not isinstance(node, (*_COMBINATIONS, ast.Attribute, ast.Compare)):
            self._lose_track(node)
            return _NOTHING
        parts = (one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr))
        roots = _union(map(self._value, parts))
        describes = isinstance(node, ast.Attribute) and node.attr in _DESCRIPTIONS
        return _NOTHING if describes or isinstance(node, ast.Compare) else roots

    def _call(self, node: ast.Call) -> _Roots:
        args = [self._value(arg) for arg in node.args]
        keywords = {keyword.arg: self._value(keyword.value) for keyword in node.keywords}
        receiver, given = self._value(node.func), _union([*args, *keywords.values()])
        if not (receiver or given):
            return _NOTHING
        callee = lookup(node.func, self._namespace)
        if (fn := jit_function(callee)) is not None and self._can_enter(fn, node):
            return self._enter(fn, node, args, keywords)
        name = getattr(node.func, "attr", None) or getattr(callee, "__name__", None)
        if receiver:
            self.written |= given
            given = receiver
        elif getattr(node.func, "id", None) in _PYTHONS:
            return _NOTHING
        elif not self._is_tritons(node.func):
            name = None
        elif name in _ONLY_READ:  # A pointer may also be what a masked load returns.
            return _union([*args[2:], keywords.get("other", _NOTHING)])
        if name in _PASS_ON:
            return given
        if name not in _ONLY_READ and name not in _IGNORE:
            self.written |= given
        return _NOTHING

    def _is_tritons(self, func: ast.expr) -> bool:
        if isinstance(func, ast.Attribute):
            home = getattr(lookup(func.value, self._namespace), "__name__", "")
        else:
            home = getattr(lookup(func, self._namespace), "__module__", "")
        return home.startswith("triton.language")

    def _can_enter(self, fn: Any, node: ast.Call) -> bool:
        spread = any(isinstance(arg, ast.Starred) for arg in node.args)
        spread |= any(keyword.arg is None for keyword in node.keywords)
        return not (spread or parse(fn.src).definition.args.vararg) and self._depth < _MAX_DEPTH

    def _enter(
        self, fn: Any, node: ast.Call, args: list[_Roots], keywords: dict[Any, _Roots]
    ) -> _Roots:
        roots = dict(zip(fn.arg_names, args, strict=False)) | keywords
        nodes = dict(zip(fn.arg_names, node.args, strict=False))
        nodes |= {keyword.arg: keyword.value for keyword in node.keywords}
        folded = {name: self._fold(one) for name, one in nodes.items()}
        constants = {name: value for name, value in folded.items() if value is not _UNKNOWN}
        return _Flow(fn, roots, constants, self.written, self._depth + 1).returned

    def _lose_track(self, node: ast.AST) -> None:
        for name in ast.walk(node):
            if isinstance(name, ast.Name):
                self.written |= self._roots.get(name.id, _NOTHING)


def _union(groups: Iterable[_Roots]) -> _Roots:
    return _NOTHING.union(*groups)
