"""Marks loops for the runtime, which cannot otherwise tell that a thread is going round."""

from __future__ import annotations

from ..._compile import Tokens

_ENDLESS = (["true"], ["1"], [";", ";"])
_ONCE: tuple[list[str], ...] = ([], ["0"], ["false"])


def _header(tokens: Tokens, keyword: int) -> list[str]:
    return [tokens.words[index] for index in tokens.outer(keyword + 2, tokens.close(keyword + 1))]


def add_poll(tokens: Tokens, edited: list[str], keyword: int, reads_fresh: bool) -> bool:
    """Make a loop that might wait on memory give way now and then. Return whether it does."""
    word, header = tokens.words[keyword], _header(tokens, keyword)
    if not (header in _ENDLESS or reads_fresh) or header in _ONCE:
        return False
    if word == "for" and header[-1] == ";":
        edited[tokens.close(keyword + 1)] = "::streamsched::poll())"
    elif word == "while" and not {"=", "{"}.intersection(header):
        edited[keyword + 1] = "(::streamsched::poll(), "
    else:
        return False
    return True


def add_laps(tokens: Tokens, edited: list[str]) -> None:
    """Make the lanes of a warp wait for each other at the end of each lap of every loop."""
    words, constant_until = tokens.words, 0
    for index, word in enumerate(words):
        if index < constant_until:
            continue
        if word in ("constexpr", "consteval") and words[index - 1] != "if":
            # The compiler may have to run such a function itself.
            constant_until = _end_of_constant_function(tokens, index)
        elif word == "goto" and words[index + 2] == ";":
            edited[index], edited[index + 2] = "{ ::streamsched::lap(); goto", "; }"
        elif word in ("for", "while") and _header(tokens, index) not in _ONCE:
            closing = tokens.close(index + 1)
            if word == "while" and words[closing + 1] == ";":  # It may end a `do`.
                edited[index + 1], edited[closing] = "(::streamsched::lap() && (", "))"
            else:
                edited[closing] += " if (::streamsched::Lap streamsched_lap; false) {} else"


def _end_of_constant_function(tokens: Tokens, start: int) -> int:
    for index in tokens.outer(start, tokens.count):
        if tokens.words[index] in ("{", ";", "="):
            return tokens.close(index)
    return tokens.count
