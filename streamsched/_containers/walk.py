"""The walk through containers of any kind, which may be nested, shared or in a cycle."""

from __future__ import annotations

import copy
import dataclasses
from collections import ChainMap, UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Final

from .native import PLAIN, Declared, Spot, is_container

#: Only a mapping that makes up its values as it goes gets this far.
MAX_DEPTH: Final = 100_000


class _Node:
    """A container that has been entered."""

    __slots__ = ("changes", "inner", "outer", "result", "spot", "value")

    def __init__(self, value: Any, spot: Spot) -> None:
        self.value, self.spot = value, spot
        #: By key: the new leaves, and the containers.
        self.changes: dict[Any, object] = {}
        self.inner: dict[Any, _Node] = {}
        self.outer: list[_Node] = []
        self.result: Any = value

    def items(self) -> Iterator[tuple[Any, object]]:
        value = self.value
        if isinstance(value, list | tuple):
            return enumerate(value)
        if isinstance(value, Mapping):
            return iter(value.items())
        return ((one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value))

    @property
    def is_built_whole(self) -> bool:
        """Otherwise it can be copied first and filled in later, which a cycle needs."""
        safe_to_copy = isinstance(self.value, dict | UserDict | ChainMap)
        return isinstance(self.value, tuple | Mapping) and not safe_to_copy


def walk(
    value: Any, convert: Callable[[Any, Spot], Any], spot: Spot, deep: bool, fresh: bool
) -> Any:
    """The general case of `transform`. Each container is entered once for each mark."""
    top = _Node(value, spot)
    nodes = {_identity(value, spot): top}
    try:
        _explore(top, nodes, convert, deep)
        _rebuild(list(nodes.values()) if fresh else _changed(nodes.values()))
    finally:
        for node in nodes.values():  # Left in cycles, they would keep arrays until a collection.
            node.inner.clear()
            node.outer.clear()
    return top.result


def _identity(container: object, spot: Spot) -> tuple[int, int | None, bool]:
    """With it, how the container's items count: their mode, and whether they are loose."""
    return id(container), spot.mode, spot.loose or not isinstance(container, list | tuple)


def _explore(
    top: _Node,
    nodes: dict[tuple[int, int | None, bool], _Node],
    convert: Callable[[Any, Spot], Any],
    deep: bool,
) -> None:
    path = [(top, top.items())]
    while path:
        node, items = path[-1]
        root, loose = node.spot.root, _identity(node.value, node.spot)[2]
        named = not isinstance(node.value, list | tuple | Mapping)
        for key, item in items:
            if type(item) in PLAIN:
                continue
            mode = node.spot.mode
            if type(item) is Declared:
                mode, item = item.mode, item.value
                node.changes[key] = item
            spot = Spot(root, mode, loose, node.spot, key, named)
            if not is_container(item, deep):
                if (new := convert(item, spot)) is not item:
                    node.changes[key] = new
                continue
            known = nodes.get(_identity(item, spot))
            inner = node.inner[key] = known or _Node(item, spot)
            inner.outer.append(node)
            if known is None:
                if len(path) == MAX_DEPTH:
                    raise ValueError(f"{root} is nested past the limit of {MAX_DEPTH:,} levels")
                nodes[_identity(item, spot)] = inner
                path.append((inner, inner.items()))
                break
        else:
            path.pop()


def _changed(nodes: Iterable[_Node]) -> list[_Node]:
    found = [node for node in nodes if node.changes]
    known = set(found)
    for node in found:
        new = [outer for outer in dict.fromkeys(node.outer) if outer not in known]
        known.update(new)
        found += new
    return found


def _rebuild(nodes: list[_Node]) -> None:
    shells = [node for node in nodes if not node.is_built_whole]
    for node in shells:
        node.result = copy.copy(node.value)
    waiting = set(nodes).difference(shells)
    pending = [(node, False) for node in nodes]
    while pending:
        node, ready = pending.pop()
        if ready:
            node.result = _built(node)
        elif node in waiting:
            waiting.remove(node)
            pending += [(node, True), *((inner, False) for inner in node.inner.values())]
    for node in shells:
        for key, new in _replacements(node).items():
            if isinstance(node.value, list | Mapping):
                node.result[key] = new
            else:
                object.__setattr__(node.result, key, new)  # It may be frozen.


def _replacements(node: _Node) -> dict[Any, object]:
    inner = {key: one.result for key, one in node.inner.items() if one.result is not one.value}
    return node.changes | inner


def _built(node: _Node) -> Any:
    value, new = node.value, _replacements(node)
    items = {key: new.get(key, item) for key, item in node.items()}
    if isinstance(value, Mapping):
        return type(value)(items)  # type: ignore[call-arg]
    return getattr(value, "_make", type(value))(list(items.values()))
