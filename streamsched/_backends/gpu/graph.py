"""Native graphs, built from explicit nodes so that no stream is ever put in capture mode."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..commands import Command, Copy, Fill, GraphNode, Launch
from .driver import Driver, rollback
from .library import Frame


class Graph(ABC):
    """An executable graph. It is not thread-safe, so only one engine launches it."""

    def __init__(self, driver: Driver, context: Any, nodes: Sequence[GraphNode]) -> None:
        self._driver = driver
        self._context = context
        # Some HIP releases read the template again at launch, so it lives as long as we do.
        self._template = driver.call(driver.calls.graph_create, 0)
        with rollback() as undo:
            undo.append(partial(driver.call, driver.calls.graph_destroy, self._template))
            added: list[Any] = []
            for command, predecessors in nodes:
                # The drivers refuse an edge that is named twice.
                added.append(self._add(command, [added[at] for at in sorted(set(predecessors))]))
            self._executable = driver.call(driver.calls.graph_instantiate, self._template, 0)
        self.handle = int(self._executable)
        self.nodes = [int(node) for node in added]

    def _add(self, command: Command | None, after: list[Any]) -> Any:
        if isinstance(command, Copy):
            return self._add_copy(command, after)
        if isinstance(command, Fill):
            return self._add_fill(command, after)
        if not isinstance(command, Launch):
            return self._add_node(self._driver.calls.graph_add_empty_node, after)
        frame = Frame(self._driver, command.function.parameters)
        frame.values[:] = command.parameters
        return self._add_launch(command, frame, after)

    @abstractmethod
    def _add_node(self, call: Any, after: list[Any], *description: Any) -> Any: ...

    @abstractmethod
    def _add_launch(self, command: Launch, frame: Frame, after: list[Any]) -> Any: ...

    @abstractmethod
    def _add_copy(self, command: Copy, after: list[Any]) -> Any: ...

    @abstractmethod
    def _add_fill(self, command: Fill, after: list[Any]) -> Any: ...

    @staticmethod
    def _describe_fill(node: Any, command: Fill) -> Any:
        """Fill in a memset node's parameters, whose fields have the same names in both drivers."""
        node.dst = command.address
        node.value = command.value
        node.elementSize = command.element_size
        node.width = command.count
        node.height = 1
        return node

    def destroy(self) -> None:
        calls = self._driver.calls
        try:
            self._driver.call(calls.graph_exec_destroy, self._executable)
        finally:
            self._driver.call(calls.graph_destroy, self._template)
