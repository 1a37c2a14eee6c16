"""A function's instructions. This knows their form, and nothing of what they do."""

from __future__ import annotations

import re
import struct
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

from .._errors import CompileError
from .module import Function, Variable, read_number, read_variables

_MAX_NESTING: Final = 64
_STATEMENT: Final = re.compile(
    r"\s*+(?:([{}])|\.loc\s([^\n]*+)|([\w$]++)\s*+:(?!:)|([^;]++)?;?)", re.ASCII
)
_INSTRUCTION: Final = re.compile(r"(?:@\s*+(!?\s*+[\w$%]++)\s++)?([a-z][\w.:]*+)(.*)", re.DOTALL)
_TOKEN: Final = re.compile(r"-?[\d.]++[eE][-+]\d++|-?[\w$%.]++|\S", re.ASCII)
_LOCATION: Final = re.compile(r"(?:^|inlined_at)\s*+(\d{1,9})\s++(\d{1,9})\s++(\d{1,9})")
#: Nobody wants to be sent into these for a mistake of their own.
_LIBRARY: Final = re.compile(r"/(nvidia|cuda[-\d.]*)/(.*/)?include/|/triton/language/|__nv_nvrtc")
_CLOSERS: Final = {"{": "}", "(": ")"}


@dataclass(frozen=True, slots=True)
class Register:
    name: str
    type: str
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, a function, a label or a special register."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Real:
    bits: int
    #: `f32` or `f64`.
    type: str


@dataclass(frozen=True, slots=True)
class Address:
    base: Register | Symbol | int
    offset: int


#: A tuple is what stands in braces or parentheses, or around a `|`.
Operand: TypeAlias = "Register | Symbol | int | Real | Address | tuple[Operand, ...]"


class Instruction(NamedTuple):
    """A label is one too, with the opcode `:`."""

    opcode: str
    operands: tuple[Operand, ...]
    guard: Register | None
    #: `file:line` in the user's source, or else in the PTX.
    place: str


@dataclass
class Body:
    """Names that a nested scope declares have a suffix, so each means one thing."""

    instructions: list[Instruction] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    #: The labels that each `.branchtargets` lists.
    targets: dict[str, tuple[Operand, ...]] = field(default_factory=dict)


#: By name: a suffix, and a type if it is a register.
_Scope: TypeAlias = "ChainMap[str, tuple[str, str | None]]"


def read_body(function: Function) -> Body:
    body = Body()
    given = (*function.results, *function.parameters)
    scope: _Scope = ChainMap({one.name: ("", one.type) for one in given if one.space == "reg"})
    suffixes, places, label = [""], _Places(function), ""
    # A label may be used before it is declared, so the operands are read last.
    pending: list[tuple[str, str, _Scope, str]] = []
    for match in _STATEMENT.finditer(function.text, 1, len(function.text) - 1):
        brace, location, name, statement = match.groups()
        if brace == "{":
            scope = scope.new_child()
            suffixes.append(f"@{match.start()}")
        elif brace:
            scope, suffixes = scope.parents, suffixes[:-1]
        elif location:
            places.move_to(location)
        elif name:
            scope[name], label = (suffixes[-1], None), name
            pending.append(("", f":{name}", scope, ""))
        elif statement and statement.startswith(".branchtargets"):
            pending.append((label, statement[14:], scope, places.at(match.start(4))))
        elif statement and statement[0] != ".":
            pending.append(("", statement, scope, places.at(match.start(4))))
        elif statement and not statement.startswith(".call"):
            for one in read_variables(statement):
                scope[one.name] = suffixes[-1], one.type if one.space == "reg" else None
                if one.space != "reg":
                    name = one.name + suffixes[-1]
                    body.variables[name] = one._replace(name=name)
        if not 0 < len(suffixes) <= _MAX_NESTING:
            raise CompileError(f"the braces of {function.name} do not pair up, or nest too deeply")
    for table, statement, scope, place in pending:
        try:
            if table:
                body.targets[table + scope[table][0]] = _Reader(statement, scope).operands("")
            else:
                body.instructions.append(_instruction(statement, scope, place))
        except (ValueError, LookupError):
            text = " ".join(statement[:200].split())
            raise CompileError(f"{place}: cannot read the instruction `{text}`") from None
    return body


def _instruction(statement: str, scope: _Scope, place: str) -> Instruction:
    if statement[0] == ":":
        return Instruction(":", _Reader(statement[1:], scope).operands(""), None, place)
    if (match := _INSTRUCTION.fullmatch(statement)) is None:
        raise ValueError
    guard = _Reader(match[1], scope).operands("")[0] if match[1] else None
    if not isinstance(guard, Register | None):
        raise ValueError
    return Instruction(match[2], _Reader(match[3], scope).operands(""), guard, place)


class _Places:
    """Follows the `.loc` lines of a function."""

    def __init__(self, function: Function) -> None:
        self._function, self._line, self._counted = function, function.line, 0
        self._known: dict[tuple[str, ...], str] = {}
        self._place = ""

    def move_to(self, location: str) -> None:
        here, *callers = _LOCATION.findall(location) or [("0", "0", "0")]
        place = self._name(here)
        if callers and _LIBRARY.search(place):
            place = self._known.get(callers[0]) or self._name(callers[0])
        self._known[here] = place
        if here[1] != "0":
            self._place = place

    def at(self, position: int) -> str:
        if not self._place:
            self._line += self._function.text.count("\n", self._counted, position)
            self._counted = position
        return self._place or f"PTX line {self._line}"

    def _name(self, location: tuple[str, ...]) -> str:
        spelt = self._function.files.get(int(location[0]), "?")[:4096]
        raw = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescape, spelt.encode(errors="replace"))
        name = raw.decode(errors="replace")
        # NVRTC puts the working directory even before a name such as `<source>`.
        return f"{name.rpartition('/')[2] if name.endswith('>') else name}:{location[1]}"


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]


class _Reader:
    """Reads operands. Whatever it does not know raises `ValueError` or `LookupError`."""

    def __init__(self, text: str, scope: _Scope) -> None:
        self._tokens, self._scope = ["", *reversed(_TOKEN.findall(text))], scope

    def operands(self, closer: str, depth: int = 0) -> tuple[Operand, ...]:
        found: list[Operand] = []
        while not self._take(closer):
            if depth > 2 or (found and not self._take(",")):
                raise ValueError
            one = self._operand(depth)
            found.append((one, self._operand(depth)) if self._take("|") else one)
        return tuple(found)

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and self._tokens.pop() == token

    def _operand(self, depth: int) -> Operand:
        token = self._tokens.pop()
        if token in _CLOSERS:
            return self.operands(_CLOSERS[token], depth + 1)
        if token == "[":
            base, offset = self._atom(self._tokens.pop()), self._offset()
            if isinstance(base, Real):
                raise ValueError
            # A texture's address has further parts.
            rest = self.operands("]", depth + 1) if self._take(",") else ()
            if not (rest or self._take("]")):
                raise ValueError
            return (Address(base, offset), *rest) if rest else Address(base, offset)
        one = self._atom(self._tokens.pop() if token == "!" else token)
        if isinstance(one, Register) and token == "!":
            return Register(one.name, one.type, True)
        if isinstance(one, Symbol):
            return Symbol(one.name, self._offset())
        return int(not one) if token == "!" else one

    def _offset(self) -> int:
        offset = 0
        while self._tokens[-1][:1] in ("+", "-"):
            sign = -1 if self._take("-") else self._take("+") or 1
            if (number := read_number(self._tokens.pop())) is None:
                raise ValueError
            offset += sign * number
        return offset

    def _atom(self, token: str) -> Register | Symbol | int | Real:
        if token[0] in "-.0123456789":
            return real(token) if (number := read_number(token)) is None else number
        if not (token[0].isalpha() or token[0] in "_$%"):
            raise ValueError
        ranged = token.rstrip("0123456789") + "<"
        for names in self._scope.maps:
            if found := names.get(token) or (token[-1].isdigit() and names.get(ranged)):
                suffix, kind = found
                return Symbol(token + suffix) if kind is None else Register(token + suffix, kind)
        return Symbol(token)


def real(token: str) -> Real:
    """Read a floating-point literal."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", token):
        return Real(int(token[2:], 16), "f32" if len(token) == 10 else "f64")
    return Real(int.from_bytes(struct.pack("<d", float(token)), "little"), "f64")


def flatten(operands: Iterable[Operand]) -> Iterator[Register | Symbol]:
    """Yield every name in some operands."""
    for one in operands:
        if isinstance(one, tuple):
            yield from flatten(one)
        elif isinstance(one, Address):
            yield from flatten([one.base])
        elif isinstance(one, Register | Symbol):
            yield one
