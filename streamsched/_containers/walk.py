"""The walk through containers of any kind, which may be nested, shared or in a cycle."""

from __future__ import annotations

import copy
import dataclasses
import reprlib
from collections import ChainMap, UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from inspect import getattr_static
from typing import Any, Final

from .native import PLAIN, Declared, Spot, enters, is_container

#: Only a mapping that makes up its values as it goes gets this far.
MAX_DEPTH: Final = 100_000
#: A shallow copy of any other mapping may share its items with the original.
COPYABLE: Final = dict, UserDict, ChainMap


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
        return items_of(self.value)

    @property
    def is_built_whole(self) -> bool:
        """Otherwise it can be copied first and filled in later, which a cycle needs."""
        return isinstance(self.value, tuple | Mapping) and not isinstance(self.value, COPYABLE)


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
            if not enters(convert, item, deep):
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
    value, items = node.value, dict(node.items())
    try:
        # Its items are all that it gets, so they must be enough to make it as it is.
        if type(value) is tuple or _has_state_of(_like(value, items), value):
            return _like(value, items | _replacements(node))
        cause = None
    except Exception as error:
        cause = error
    raise TypeError(
        f"{node.spot} is a {type(value).__name__}, which cannot be rebuilt from its items alone; "
        "pass a dict or a list of them"
    ) from cause


def _like(value: Any, items: dict[Any, object]) -> Any:
    if isinstance(value, Mapping):
        return type(value)(dict(items))  # type: ignore[call-arg]
    return getattr(value, "_make", type(value))(list(items.values()))


def _has_state_of(twin: object, value: object) -> bool:
    return len(twin) == len(value) and _state(twin) == _state(value)  # type: ignore[arg-type]


def _state(value: object) -> dict[str, object]:
    """Return its attributes, with only the type of those that no two instances could share."""
    state: Any = object.__getstate__(value)
    parts = filter(None, state if isinstance(state, tuple) else [state])
    return {
        name: type(one) if getattr_static(one, "__eq__") is object.__eq__ else one
        for part in parts
        for name, one in part.items()
    }


def paired(first: Any, second: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield the leaves that are at one place in two values, with that place."""
    if not (is_container(first) and is_container(second)):
        yield path, first, second
        return
    ours, theirs = dict(items_of(first)), dict(items_of(second))
    if odd := [key for key in ours | theirs if (key in ours) != (key in theirs)]:
        raise ValueError(f"only one side has {path}[{reprlib.repr(odd[0])}]")
    for key, item in ours.items():
        yield from paired(item, theirs[key], f"{path}[{reprlib.repr(key)}]")


def items_of(value: Any) -> Iterator[tuple[Any, object]]:
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, Mapping):
        return iter(value.items())
    return ((one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value))
