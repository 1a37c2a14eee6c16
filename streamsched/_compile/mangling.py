"""Reads the part of the Itanium C++ mangling that kernels' names and parameters use.

NVRTC, hiprtc, GCC and Clang all mangle this way, and no demangler is at hand on every system.
"""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress

_BUILTINS = {
    "v": "void", "b": "bool", "c": "char", "a": "signed char", "h": "unsigned char",
    "s": "short", "t": "unsigned short", "i": "int", "j": "unsigned int",
    "l": "long", "m": "unsigned long", "x": "long long", "y": "unsigned long long",
    "n": "__int128", "o": "unsigned __int128", "w": "wchar_t",
    "f": "float", "d": "double", "e": "long double", "g": "__float128",
    "Dh": "__fp16", "DF16_": "_Float16", "DF16b": "__bf16",
    "Du": "char8_t", "Ds": "char16_t", "Di": "char32_t", "Dn": "nullptr_t",
}  # fmt: skip
_BUILTIN = "|".join(_BUILTINS)
#: A back-reference can double a name, so a short symbol could otherwise spell a huge one.
_MAX_SPELT = 16 << 20


def demangle(symbol: str) -> str:
    """Return a function's or variable's name as C++ writes it, less any parameter list.

    A symbol that is not mangled, or that is beyond this reader, comes back as it is.
    """
    if symbol.startswith("_Z"):
        with suppress(ValueError, RecursionError):
            return _Reader(symbol[2:]).name(is_type=False)
    return symbol


def template_arguments(mangled: str) -> defaultdict[str, list[str]]:
    """Return the arguments of each template in a mangled symbol or type, as far as legible."""
    reader = _Reader(mangled.removeprefix("_Z"))
    with suppress(ValueError, RecursionError):
        reader.name(is_type=False)
    return reader.arguments


class _Reader:
    """A recursive descent over one name. Whatever it does not know raises `ValueError`."""

    def __init__(self, text: str) -> None:
        # Lengths count bytes.
        self.text = text.encode(errors="replace")
        self.at = self.spelt = 0
        #: What `S_`, `S0_` and so on refer back to.
        self.seen: list[str] = []
        self.arguments: defaultdict[str, list[str]] = defaultdict(list)

    def take(self, pattern: str) -> str:
        match = re.compile(pattern.encode()).match(self.text, self.at)
        if match is None:
            return ""
        self.at = match.end()
        return match[0].decode()

    def count(self, spelling: str) -> str:
        self.spelt += len(spelling)
        if self.spelt > _MAX_SPELT:
            raise ValueError("too long a name")
        return spelling

    def remember(self, spelling: str) -> str:
        self.seen.append(self.count(spelling))
        return spelling

    def name(self, is_type: bool) -> str:
        nested = self.take("N")
        name = "std" if self.take("St") else ""
        while True:
            if back := self.take("S[0-9A-Z]*_"):
                index = int(back[1:-1], 36) + 1 if len(back) > 2 else 0
                if index >= len(self.seen):
                    raise ValueError(back)
                name = self.count(self.seen[index])
            elif self.take("I"):
                arguments = self.arguments[name] = []
                self.read_arguments(arguments)
                name = f"{name}<{', '.join(arguments)}>"
            else:
                name = "::".join(filter(None, (name, self.identifier())))
            finished = bool(self.take("E")) if nested else not self.text.startswith(b"I", self.at)
            if not back and (is_type or not finished):
                self.remember(name)
            if finished:
                return name

    def identifier(self) -> str:
        length = int(self.take(r"L?\d+").lstrip("L"))
        if self.at + length > len(self.text):
            raise ValueError("the name is cut short")
        identifier = self.text[self.at : self.at + length].decode()
        self.at += length
        # Users cannot write an anonymous namespace, or the one that NVRTC puts statics in.
        return "" if identifier.startswith(("_GLOBAL__N", "_INTERNAL_")) else identifier

    def read_arguments(self, arguments: list[str]) -> None:
        while not self.take("E"):
            if self.take("J"):
                self.read_arguments(arguments)
            elif self.take("L"):
                kind, value = self.type(), self.take(r"n?\d+E")[:-1].replace("n", "-")
                number = int(value)
                arguments.append(str(bool(number)).lower() if kind == "bool" else value)
            else:
                arguments.append(self.type())

    def type(self) -> str:
        if code := self.take(_BUILTIN):
            return _BUILTINS[code]
        if qualifiers := self.take("r?V?K?"):
            words = ["const"] * ("K" in qualifiers) + ["volatile"] * ("V" in qualifiers)
            inner = self.type()
            words.insert(0 if inner.endswith("*") else len(words), inner)
            return self.remember(" ".join(words))
        if sign := self.take("[PR]"):
            return self.remember(self.type() + ("*" if sign == "P" else "&"))
        if extent := self.take(r"A\d*_"):
            element, bracket, others = self.type().partition("[")
            return self.remember(f"{element}[{extent[1:-1]}]{bracket}{others}")
        if self.take("F"):
            types: list[str] = []
            self.read_arguments(types)
            return self.remember(f"{''.join(types[:1])}({', '.join(types[1:])})")
        return self.name(is_type=True)
