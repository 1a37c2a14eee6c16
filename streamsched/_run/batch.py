"""Nodes made of ready commands."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Final

from .._backends.base import Backend
from .._backends.commands import Command
from .._plan.tracker import Access
from .engine import Engine
from .issuer import MAX_WEIGHT
from .node import DEVICE, Node

_BATCHES_AHEAD: Final = 4


class Batch:
    """The `work` of a node that enqueues these commands."""

    __slots__ = ("_backend", "commands")

    def __init__(self, backend: Backend, commands: Sequence[Command]) -> None:
        self._backend = backend
        self.commands = commands

    def __call__(self, stream: Any) -> None:
        for command in self.commands:
            self._backend.enqueue(stream, command)


def batch_node(
    backend: Backend,
    name: str,
    commands: Sequence[Command],
    device: int,
    route: int,
    accesses: tuple[Access, ...] = (),
) -> Node:
    node = Node(DEVICE, name, accesses, device, route)
    node.work = Batch(backend, commands)
    node.weight = len(commands)
    return node


class Errand:
    """The device work of one host job. Only the job's worker uses it.

    Leaving the `with` block waits for all of it, so that the job's memory outlives it.
    """

    def __init__(self, engine: Engine, name: str, keep: object = None) -> None:
        """`keep` outlives the work even if a fault, or closing, cuts that wait short."""
        self._keep = keep
        self._engine = engine
        self._name = name
        self._started: deque[Node] = deque()

    def __enter__(self) -> Errand:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The first error is the cause. Later batches only repeat it, as a `DependencyError`.
        while self._started:
            try:
                self._engine.block(self._started.popleft())
            except BaseException as failure:
                error = error or failure
        if error is not None:
            raise error

    def start(self, commands: Iterable[Command], device: int, route: int) -> Node | None:
        """Submit any number of commands, in order. Return the last node, for `wait`."""
        engine = self._engine
        node = None
        source = iter(commands)
        while batch := list(itertools.islice(source, MAX_WEIGHT)):
            previous, node = node, batch_node(engine.backend, self._name, batch, device, route)
            node.needs = () if previous is None else (previous,)
            node.keep = self._keep
            engine.submit(node)
            self._started.append(node)
            if len(self._started) > _BATCHES_AHEAD:
                engine.block(self._started.popleft())
        return node

    def wait(self, node: Node | None) -> None:
        if node is not None:
            self._engine.block(node)
