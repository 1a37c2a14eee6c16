"""Cuts a kernel at its barriers, so that each part is a plain loop over the threads.

That is possible when every barrier is a statement of the kernel's own outermost block. What follows
one becomes a closure with copies of the variables, so nothing may hold the address of a local.
Words cannot tell that exactly, and any doubt leaves the kernel to the fibers.
"""

from __future__ import annotations

from ..._compile import Tokens

_BARRIER = ["__syncthreads", "(", ")", ";"]
#: Each phase keeps a closure for every thread, and nests in the one before.
_MAX_BARRIERS = 12
# Objects can hold their own address, aliases can hide arrays and references, and jumps can cross.
_DOUBTFUL = frozenset(
    {"struct", "class", "union", "std", "cuda", "decltype", "goto", "__builtin_addressof"}
)
_LEAD_INS = (["{"], ["else"], ["if", "("], ["for", "("], ["while", "("])
_ALIASES = frozenset({"typedef", "using"})


def barriers(tokens: Tokens, body: int) -> list[int]:
    """Return the barriers at which a kernel can be cut, if those are all that it has."""
    words, end = tokens.words, tokens.close(body)
    found = [
        index
        for index in tokens.outer(body + 1, end)
        if words[index : index + 4] == _BARRIER and words[index - 1] in (";", "{", "}")
    ]
    if not 0 < len(found) == words[body:end].count(_BARRIER[0]) <= _MAX_BARRIERS:
        return []
    return [] if _declares_array(tokens, body + 1, found[-1]) else found


def cut(tokens: Tokens, edited: list[str], body: int) -> None:
    for index in barriers(tokens, body):
        edited[index : index + 4] = ["::streamsched::after_barrier([=]", "(", ")", " mutable {"]
        edited[tokens.close(body)] = "}); " + edited[tokens.close(body)]


def _declares_array(tokens: Tokens, start: int, stop: int) -> bool:
    """Whether brackets follow a name that is neither shared, nor in a value, nor assigned to."""
    words, statement, in_value = tokens.words, list[str](), False
    for index in tokens.outer(start, stop):
        word = words[index]
        in_value = word.endswith("=") or (in_value and word not in (";", ","))
        follows_declarator = word == "[" and len(statement) > 1 and statement[-1] != "["
        if follows_declarator and not in_value and "__shared__" not in statement[:8]:
            return True
        statement.append(word)
        if word == ";" or statement in _LEAD_INS:
            statement = []
    return False


def may_hold_address(tokens: Tokens, start: int, stop: int) -> bool:
    """Whether a declaration may take the address of a local, or bind a name to one."""
    words, in_alias = tokens.words, False
    for index in range(start, stop):
        word = words[index]
        in_alias = word in _ALIASES or (in_alias and word != ";")
        if word in _DOUBTFUL or (in_alias and word in ("&", "[")):
            return True
        if word == "auto" and (words[index + 1] == "[" or words[index + 3] == "{"):
            return True
        if word == "&" and not _is_harmless(words[index - 1], words[index + 1], words[index + 2]):
            return True
    return False


def _is_harmless(before: str, after: str, then: str) -> bool:
    """Whether an `&` is plainly an "and", or the address of an element."""
    if after[0].isdigit() or after in ("&", "~", "!") or (after.isidentifier() and then == "["):
        return True
    is_binary = before in ("]", "&") or (before[-1].isalnum() and before not in ("return", "else"))
    declares = then in ("=", "{", "(", ":") or then.isidentifier()
    return is_binary and after.isidentifier() and not declares
