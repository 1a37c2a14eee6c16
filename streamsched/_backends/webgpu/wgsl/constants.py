"""Works out the integer expressions in attributes and types."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from ...._errors import CompileError
from .declarations import Declaration, Shader
from .tokens import Tokens

_TEMPLATE: Final = re.compile(r"array|atomic|vec[234]|mat[234]x[234]")
_INTEGER: Final = re.compile(r"(0[xX][0-9a-fA-F]+|[0-9]+)(?:l?[iu])?")
_CONSTRUCTOR: Final = re.compile(r"array|vec([234])[iu]?")


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_OPERATORS: Final[dict[type, Callable[[int, int], int]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _quotient,
    ast.Mod: lambda a, b: a - b * _quotient(a, b),
    ast.LShift: lambda a, b: a << b % 64,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_FUNCTIONS: Final[dict[str, Callable[..., int]]] = {
    "i32": int,
    "u32": int,
    "abs": abs,
    "min": min,
    "max": max,
    "clamp": lambda value, low, high: min(max(value, low), high),
}


class Constants:
    """A module's constants, with these values for its overrides."""

    def __init__(self, shader: Shader, overrides: Mapping[str, float]) -> None:
        self.shader = shader
        self._known: dict[str, Any] = dict(overrides)

    def integers(self, tokens: Tokens) -> list[int]:
        """Evaluate the arguments of an attribute."""
        return [self.integer(node, tokens) for node in self.parse(tokens)]

    def parse(self, tokens: Tokens) -> list[ast.expr]:
        """Let Python's parser read expressions or types. A name becomes a string."""
        try:
            tree = ast.parse(f"[{''.join(_in_python(tokens))}]", mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise self.too_hard(tokens) from None
        assert isinstance(tree, ast.List)
        return tree.elts

    def integer(self, node: ast.expr, where: Tokens) -> int:
        try:
            return operator.index(self._evaluate(node))
        except ZeroDivisionError:
            spelling = self.shader.spelling(where)
            raise self.shader.error(where[0], f"{spelling} divides by zero") from None
        except (LookupError, TypeError, ValueError, RecursionError):
            raise self.too_hard(where) from None

    def too_hard(self, tokens: Tokens) -> CompileError:
        return self.shader.error(
            tokens[0],
            f"streamsched cannot work out {self.shader.spelling(tokens)[:200]}; "
            "write it with integer literals, constants and arithmetic",
        )

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(value)):
                return value
            case ast.Constant(str(name)):
                if name not in self._known:
                    self._known[name] = self._value(self.shader.declarations[name])
                return self._known[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, op, right):
                sides = map(operator.index, (self._evaluate(left), self._evaluate(right)))
                return _OPERATORS[type(op)](*sides)
            case ast.Attribute(vector, lane):
                return self._evaluate(vector)["xyzwrgba".index(lane) % 4]
            case ast.Subscript(vector, index):
                return self._evaluate(vector)[self._evaluate(index)]
            case ast.Call(ast.Constant(str(name)) | ast.Subscript(ast.Constant(str(name))), args):
                values = [operator.index(self._evaluate(one)) for one in args]
                if constructor := _CONSTRUCTOR.fullmatch(name):
                    return values * int(constructor[1] or 1) if len(values) == 1 else values
                return _FUNCTIONS[name](*values)
        raise ValueError

    def _value(self, declaration: Declaration) -> Any:
        if not declaration.value:
            name = declaration.name.text
            advice = f"give it one, or pass options=['-D{name}=...']"
            raise self.shader.error(declaration.name, f"override {name} has no value; {advice}")
        if self.shader.spelling(declaration.type) in ("f16", "f32", "f64"):
            raise ValueError  # Its divisions do not round.
        return self._evaluate(self.parse(declaration.value)[0])


def _in_python(tokens: Tokens) -> Iterator[str]:
    """WGSL has Python's precedence, or else demands parentheses. Templates become subscripts."""
    brackets, previous = [""], ""
    for text, _ in tokens:
        if text == "<" and _TEMPLATE.fullmatch(previous):
            brackets.append(text)
            yield "["
        elif text == ">" and brackets[-1] == "<":
            brackets.pop()
            yield "]"
        elif integer := _INTEGER.fullmatch(text):
            yield integer[1]
        elif previous != "." and (len(text) > 1 or text.isidentifier()):
            yield repr(text)
        else:
            if text in "([":
                brackets.append(text)
            elif text in ")]":
                brackets.pop()
            yield text
        previous = text
