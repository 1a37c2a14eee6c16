"""What a module declares, and which of that each function reaches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from ...._compile import Source
from ...._errors import CompileError
from ...._ptx import closure
from .tokens import Token, Tokens, closer, tokenize

_NAMED: Final = ("alias", "const", "fn", "override", "struct", "var")


@dataclass(eq=False)
class Declaration:
    """One at module scope, or a `member`: a struct's field or a function's parameter."""

    keyword: str
    name: Token
    #: What stands between the parentheses of each.
    attributes: dict[str, Tokens]
    #: Of a `var`: its `<`, the address space, any access mode, and its `>`.
    qualifiers: Tokens = ()
    #: For a function these are its header, its body and its parameters.
    type: Tokens = ()
    value: Tokens = ()
    members: list[Declaration] = field(default_factory=list)
    #: Of a function: the words that are not its own locals.
    words: frozenset[str] = frozenset()

    @property
    def space(self) -> str | None:
        return self.qualifiers[1].text if self.qualifiers else None

    @property
    def is_writable(self) -> bool:
        return any(token.text == "read_write" for token in self.qualifiers)


class Shader:
    """Immutable once built."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = list(tokenize(source.text))
        self.declarations = {one.name.text: one for one in _declarations(self.tokens)}
        self._words = {name: one.words for name, one in self.declarations.items()}

    def with_attribute(self, *attributes: str) -> list[Declaration]:
        found = self.declarations.values()
        return [one for one in found if not one.attributes.keys().isdisjoint(attributes)]

    def reach(self, *functions: Declaration) -> frozenset[str]:
        """Return the words in some functions and in all that they call."""
        return frozenset(closure([one.name.text for one in functions], self._words))

    def spelling(self, tokens: Tokens) -> str:
        return "".join(token.text for token in tokens).replace(",", ", ")

    def error(self, token: Token, message: str) -> CompileError:
        line = self.source.text.count("\n", 0, token.start) + 1
        return CompileError(f"{self.source.name}:{line}: {message}")


def _declarations(tokens: Tokens) -> Iterator[Declaration]:
    at = 0
    while at < len(tokens):
        attributes, at = _attributes(tokens, at)
        keyword = tokens[at].text
        if keyword in ("fn", "struct"):
            opener = _find(tokens, at, "{")
            end = closer(tokens, opener)
            header, body = tokens[at + 2 : opener], tokens[opener:end]
            members = list(_members(header[1 : closer(header, 0)] if header else body[1:]))
            found = Declaration(keyword, tokens[at + 1], attributes, (), header, body, members)
            if keyword == "fn":
                found.words = frozenset(_free_words(members, body))
            yield found
        else:
            end = _find(tokens, at, ";")
            if keyword in _NAMED:
                yield _named(keyword, attributes, tokens[at + 1 : end])
        at = end + 1


def _attributes(tokens: Tokens, at: int) -> tuple[dict[str, Tokens], int]:
    found: dict[str, Tokens] = {}
    while tokens[at].text == "@":
        name, at = tokens[at + 1].text, at + 2
        found[name] = ()
        if tokens[at].text == "(":
            end = closer(tokens, at)
            found[name], at = tokens[at + 1 : end], end + 1
    return found, at


def _named(keyword: str, attributes: dict[str, Tokens], tokens: Tokens) -> Declaration:
    """Read `<qualifiers> name: type = value`, of which only the name must be there."""
    name = closer(tokens, 0) + 1 if tokens[0].text == "<" else 0
    equals = _find(tokens, name, "=")
    parts = tokens[:name], tokens[name + 2 : equals], tokens[equals + 1 :]
    return Declaration(keyword, tokens[name], attributes, *parts)


def _members(tokens: Tokens) -> Iterator[Declaration]:
    at = 0
    while at < len(tokens):
        attributes, at = _attributes(tokens, at)
        # A type may hold commas, but neither of these marks.
        following = _find(tokens, at + 2, "@", ":")
        if following < len(tokens) and tokens[following].text == ":":
            following -= 1
        end = following - (tokens[following - 1].text == ",")
        yield _named("member", attributes, tokens[at:end])
        at = following


def _free_words(parameters: list[Declaration], body: Tokens) -> Iterator[str]:
    scopes = [{one.name.text for one in parameters}]
    #: The numbers of scopes at which a `for` has opened one, which ends with its body.
    loops: list[int] = []
    declared, at = None, 0
    while at < len(body):
        text = body[at].text
        if text in ("const", "let", "var"):
            at = closer(body, at + 1) + 1 if body[at + 1].text == "<" else at + 1
            declared = body[at].text
        elif text == ";" and declared is not None:
            scopes[-1].add(declared)  # No sooner: `let n = n + 1` reads the outer one.
            declared = None
        elif text == "." or text == "@":
            at += 1
        elif text == "}":
            scopes.pop()
            if loops and loops[-1] == len(scopes):
                del loops[-1], scopes[-1]
        elif not any(text in scope for scope in scopes):
            yield text
            if text in ("{", "for"):
                scopes.append(set())
            if text == "for":
                loops.append(len(scopes))
        at += 1


def _find(tokens: Tokens, start: int, *marks: str) -> int:
    places = range(start, len(tokens))
    return next((at for at in places if tokens[at].text in marks), len(tokens))
