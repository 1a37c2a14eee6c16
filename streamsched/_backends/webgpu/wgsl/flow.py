"""What a kernel's running time depends on. When in doubt, that is more and not less."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from ...._ptx import closure
from .declarations import Declaration, Shader

_LOOPS: Final = frozenset({"for", "loop", "while"})
_NO_TARGETS: Final = frozenset({"const", "for", "function", "let", "var"})
_HARMLESS: Final = re.compile(r"arrayLength \( & \S+| \. \S+")
_POINTER: Final = re.compile(r"[(,=*] &[ (]+(\S+)")


def has_loops(shader: Shader, entry: Declaration) -> bool:
    return not _LOOPS.isdisjoint(shader.reach(entry))


def branches_on_memory(shader: Shader, entry: Declaration) -> bool:
    """If not, its uniforms and the sizes of its arrays and its grid decide what it executes.

    Variables that share a name count as one.
    """
    reach = shader.reach(entry)
    reached = {name: one for name, one in shader.declarations.items() if name in reach}
    memory = {name for name, one in reached.items() if one.space in ("storage", "workgroup")}
    deciding: set[str] = set()
    sources: defaultdict[str, set[str]] = defaultdict(set)
    for function in (entry, *reached.values()):
        for statement, decides in _statements(function) if function.keyword == "fn" else ():
            words = [word for word in statement.split() if f"_{word}".isidentifier()]
            target = next((word for word in words if word not in _NO_TARGETS), "")
            if decides:
                deciding.update(words)
            sources[function.name.text if target == "return" else target].update(words)
            for callee in filter(None, map(reached.get, words)):
                for parameter in callee.members:
                    sources[parameter.name.text].update(words)
            memory.update(_POINTER.findall(statement))  # Anything may be stored through one.
    return not memory.isdisjoint(closure(deciding, sources))


def _statements(function: Declaration) -> Iterator[tuple[str, bool]]:
    """Yield each with its words spaced out, and whether it decides what runs next."""
    text = _HARMLESS.sub("", " ".join(token.text for token in function.value))
    previous = ""
    for statement, end in re.findall(r"([^;{}]*)([;{}])", text):
        # `a && f()` may skip the call.
        is_choice = statement.startswith(" break ") or "& &" in statement or "| |" in statement
        yield statement, end == "{" or is_choice or previous.startswith(" for ")
        previous = statement
