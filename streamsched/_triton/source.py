"""What a kernel's source refers to: other Triton functions, and global constants."""

from __future__ import annotations

import ast
import functools
from types import ModuleType
from typing import Any, NamedTuple

import triton.language as tl

from .compiler import jit_function

#: A namespace, a name in it, and what that stood for.
Binding = tuple[dict[str, Any], str, Any]


def lookup(node: ast.expr, namespace: dict[str, Any]) -> Any:
    """Return what a name or a module's attribute stands for, or else `None`."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = lookup(node.value, namespace)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return None


class Syntax(NamedTuple):
    definition: ast.FunctionDef
    named: frozenset[str]
    assigned: frozenset[str]
    calls: tuple[ast.Call, ...]


@functools.lru_cache(256)
def parse(text: str) -> Syntax:
    (definition,) = ast.parse(text).body
    assert isinstance(definition, ast.FunctionDef)
    nodes = list(ast.walk(definition))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))
    calls = tuple(node for node in nodes if isinstance(node, ast.Call))
    return Syntax(definition, frozenset(name.id for name in names), assigned, calls)


def outer_names(fn: Any) -> dict[str, Any]:
    """Return the globals and the closure's variables that a function names."""
    scope, syntax = fn.get_capture_scope(), parse(fn.src)
    names = syntax.named.difference(syntax.assigned, fn.arg_names)
    return {name: scope[name] for name in names if name in scope}


class Source:
    """A kernel with the user's functions that it calls, as they are at its first launch."""

    def __init__(self, fn: Any) -> None:
        self.functions = [fn]
        #: Its global constants. The list is changed in place.
        self.bindings: list[Binding] = []
        for function in self.functions:
            names = outer_names(function)
            for name, value in names.items():
                is_global = function.__globals__.get(name) is value
                if is_global and isinstance(value, tl.constexpr | tl.dtype):
                    self.bindings.append((function.__globals__, name, value))
            for call in parse(function.src).calls:
                self._add(jit_function(lookup(call.func, names)))

    def check(self) -> None:
        require_unchanged(self.bindings)
        # An equal value may have been bound anew, as in a notebook.
        self.bindings[:] = [(scope, name, scope[name]) for scope, name, _ in self.bindings]

    def _add(self, callee: Any) -> None:
        is_users = callee is not None and not callee.__module__.startswith("triton.")
        if is_users and all(callee.fn is not known.fn for known in self.functions):
            self.functions.append(callee)


def require_unchanged(bindings: list[Binding]) -> None:
    """Triton has the same rule, since the values are compiled in and are no part of its key."""
    for namespace, name, value in bindings:
        if (now := namespace.get(name)) is not value and now != value:
            raise RuntimeError(
                f"the global {name} was {value} when a Triton kernel first used it, and is now "
                f"{now}; pass it as a constexpr argument instead"
            )
