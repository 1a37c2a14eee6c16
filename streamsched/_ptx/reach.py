"""What can be got to in a graph."""

from __future__ import annotations

from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def closure(
    roots: Iterable[_Node],
    edges: Mapping[_Node, Collection[_Node]],
    avoiding: Container[_Node] = (),
) -> set[_Node]:
    """Return some nodes, with all that they lead to."""
    found = set(roots)
    pending = list(found)
    while pending:
        new = [one for one in edges.get(pending.pop(), ()) if not (one in found or one in avoiding)]
        found.update(new)
        pending += new
    return found
