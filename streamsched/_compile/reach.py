"""Which of a module's globals a kernel's code can get to."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping


def closure(roots: Iterable[str], mentions: Mapping[str, Collection[str]]) -> set[str]:
    """Return some names, with all that their definitions mention in turn."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = [name for name in mentions.get(pending.pop(), ()) if name not in found]
        found.update(new)
        pending += new
    return found
