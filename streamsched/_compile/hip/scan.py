"""Just enough parsing of C++ to find its constant globals, which hiprtc does not tell.

Nothing here judges the source. On text that is not valid C++ it finds something harmless, and the
compiler then reports the mistake.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""^[ \t]*\#[^\n]*
    | (?:u8|[uUL])?R"([^()\s\\]{0,16})\(.*?(?:\)\1"|\Z)
    | (?:u8|[uUL])?(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*
    | (?:[\w$]|\\[uU])+
    | ::|->|[-+*/%&|^=!<>]=|\S""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
#: Compilers refuse deeper namespaces.
_MAX_NESTING = 1024
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

#: Words whose parentheses are not a function's parameters.
ATTRIBUTES = frozenset({
    "__attribute__", "alignas", "__align__", "__launch_bounds__", "__maxnreg__", "decltype",
    "static_assert",
})  # fmt: skip
_CLASSES = frozenset({"struct", "class", "union", "enum"})


@dataclass(frozen=True)
class Declaration:
    """One declaration at namespace scope. Positions are token numbers."""

    start: int
    stop: int
    #: Its own tokens: those outside any brackets, and after the template header.
    outer: tuple[int, ...]
    #: What it declares. An operator has no name.
    names: tuple[str, ...]
    #: The enclosing namespaces, as `a::b::`.
    prefix: str
    is_function: bool
    #: The opening brace, if it defines a function.
    body: int | None


class Tokens:
    """The tokens of one text, without its directives. `words` can be read past either end."""

    def __init__(self, text: str) -> None:
        found = [match for match in _TOKEN.finditer(text) if match[0].lstrip()[0] != "#"]
        self.count = len(found)
        self.words = [match[0] for match in found] + [";"] * 4
        self.spans = [match.span() for match in found]
        self._partners: dict[int, int] = {}
        opened: list[int] = []
        for index, word in enumerate(self.words):
            if word in _CLOSERS:
                opened.append(index)
            elif opened and word == _CLOSERS[self.words[opened[-1]]]:
                self._partners[opened.pop()] = index

    def close(self, index: int) -> int:
        """Return the bracket that closes this one; any other token closes itself."""
        return self._partners.get(index, index)

    def outer(self, start: int, stop: int) -> Iterator[int]:
        """Yield the tokens that are outside all brackets, and the opening brackets."""
        while start < stop:
            yield start
            start = self.close(start) + 1


def declarations(tokens: Tokens) -> Iterator[Declaration]:
    words = tokens.words
    namespaces: list[str] = []
    index = 0
    while index < tokens.count:
        if words[index] == "}":
            del namespaces[-1:]
            index += 1
        elif (brace := _opens_namespace(tokens, index)) is not None:
            name = "".join(words[index + 1 : brace]) if words[index] == "namespace" else ""
            namespaces.append(name and name + "::")
            index = brace + 1
        else:
            declaration = _declaration(tokens, index, "".join(namespaces[:_MAX_NESTING]))
            yield declaration
            index = declaration.stop


def _opens_namespace(tokens: Tokens, index: int) -> int | None:
    words = tokens.words
    if words[index] == "extern" and words[index + 1][0] == '"' and words[index + 2] == "{":
        return index + 2
    if "namespace" not in (words[index], words[index + (words[index] == "inline")]):
        return None
    while words[index] not in ("{", ";"):
        index += 1
    return index if words[index] == "{" else None


def _declaration(tokens: Tokens, start: int, prefix: str) -> Declaration:
    words = tokens.words
    outer: list[int] = []
    names: tuple[str, ...] = ()
    is_function = has_value = False
    body = None
    index = start
    while index < tokens.count and words[index] != ";":
        word = words[index]
        if word == "<" and not (is_function or has_value):
            index = _skip_angles(tokens, index)
            continue
        if word == "operator" and not has_value:
            is_function = True
        elif word == "=":
            has_value = not is_function
        elif word == "(" and outer and not (is_function or has_value):
            before = words[outer[-1]]
            if before not in ATTRIBUTES and words[index + 1] not in ("*", "&"):
                is_function, names = True, (before,)
        outer.append(index)
        index = tokens.close(index) + 1
        # The braces of a constructor's initialisers are followed by a comma or the body.
        if word == "{" and is_function and words[index] not in (",", "{"):
            body = outer[-1]
            break
    if not is_function:
        names = tuple(_declared_names(tokens, outer))
    return Declaration(
        start, index + (body is None), tuple(outer), names, prefix, is_function, body
    )


def _skip_angles(tokens: Tokens, start: int) -> int:
    depth = 0
    for index in tokens.outer(start, tokens.count):
        word = tokens.words[index]
        depth += (word == "<") - (word == ">")
        if not depth or word == ";":
            return index + (word != ";")
    return tokens.count


def _declared_names(tokens: Tokens, outer: list[int]) -> Iterator[str]:
    """Yield the class that a declaration defines, and its variables or aliases."""
    words = [tokens.words[index] for index in outer]
    if "{" in words and _CLASSES.intersection(words):
        head = words[: words.index("{")]
        yield from (word for word in head if word.isidentifier() and word not in _CLASSES)
    yield from variables(tokens, outer)


def variables(tokens: Tokens, outer: Sequence[int]) -> Iterator[str]:
    """Yield the name in each declarator, as in `float a[2] = {...}, *b`."""
    name, has_value = None, False
    for index in outer:
        word = tokens.words[index]
        if word == ",":
            yield from filter(None, [name])
            name, has_value = None, False
        elif word == "=":
            has_value = True
        elif has_value or word in ATTRIBUTES:
            continue
        elif word == "(" and tokens.words[index - 1] not in ATTRIBUTES:
            name, has_value = _name_inside(tokens, index), True
        elif word.isidentifier():
            name = word
    yield from filter(None, [name])


def _name_inside(tokens: Tokens, opening: int) -> str | None:
    """Return the name in a declarator such as `(*const table[2])`."""
    name = None
    for word in tokens.words[opening + 1 : tokens.close(opening)]:
        if word in (")", "[", ",", "="):
            break
        name = word if word.isidentifier() else name
    return name


def is_constant(words: Sequence[str]) -> bool:
    """Whether a declaration's own words say for sure that no kernel can write its variables."""
    head = words[: words.index("=")] if "=" in words else words
    if "__constant__" in head or "constexpr" in head:
        return True
    marks = [word for word in head if word in ("const", "*", "(")]
    return marks[-1:] == ["const"] and not ("*" in words and "," in words)


def constants(code: str) -> set[str]:
    """Return the qualified names of the variables that are only ever declared constant."""
    tokens = Tokens(code)
    found: dict[bool, set[str]] = {True: set(), False: set()}
    for one in declarations(tokens):
        if not one.is_function:
            names = found[is_constant(own_words(tokens, one.outer))]
            names.update(one.prefix + name for name in one.names)
    return found[True] - found[False]


def own_words(tokens: Tokens, outer: Sequence[int]) -> list[str]:
    """Return some tokens' words, less the parentheses of attributes."""
    words = tokens.words
    return [words[at] for at in outer if words[at] != "(" or words[at - 1] not in ATTRIBUTES]
