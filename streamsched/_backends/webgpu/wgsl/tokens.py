"""Cuts WGSL into words, numbers and single marks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

_MARKS: Final = r"!-/:-@\[-^`{-~"
_BLANKS: Final = r"\s\u200e\u200f"
_TOKEN: Final = re.compile(
    rf"""
    [{_BLANKS}]+ | //[^\n\v\f\r\x85\u2028\u2029]*
    | (?P<comment> /\* )
    | (?P<token>
        0[xX][\w.]+(?:(?<=[pP])[+-]\w+)? | \.?[0-9][\w.]*(?:(?<=[eE])[+-]\w+)?
        | [^{_MARKS}{_BLANKS}]+ | .
    )""",
    re.VERBOSE,
)
_COMMENT_MARK: Final = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    text: str
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)


Tokens = Sequence[Token]


def tokenize(text: str) -> Iterator[Token]:
    at = 0
    while match := _TOKEN.match(text, at):
        at = match.end()
        if match["token"]:
            yield Token(match["token"], match.start())
        elif match["comment"]:
            at = _end_of_comment(text, at)


def closer(tokens: Tokens, opener: int) -> int:
    """Return the place of the mark that pairs with a parenthesis, a brace or an angle bracket."""
    left = tokens[opener].text
    right, depth = {"(": ")", "{": "}", "<": ">"}[left], 0
    for at in range(opener, len(tokens)):
        depth += (tokens[at].text == left) - (tokens[at].text == right)
        if not depth:
            break
    return at


def _end_of_comment(text: str, at: int) -> int:
    depth = 1  # Block comments nest.
    for mark in _COMMENT_MARK.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)
