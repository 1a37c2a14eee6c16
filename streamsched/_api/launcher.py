"""Turns the arguments of `launch` into a node. This is the hot path."""

from __future__ import annotations

import operator
import struct
from collections.abc import Sequence
from typing import Any, Final

from .._backends.commands import Launch
from .._backends.device import Limits
from .._backends.program import Function, Parameter
from .._plan.dag import COMPUTE
from .._plan.tracker import READ, UPDATE, WRITES, Access
from .._run.checks import Operand
from .._run.node import DEVICE, Node
from . import parameters
from .array import Array
from .context import Context, Site
from .operands import Declared, operand

_Dim3 = tuple[int, int, int]

_UNSET: Final = object()


class _Rule:
    """What one parameter takes with no further check."""

    __slots__ = ("const", "dtype", "number")

    def __init__(self, parameter: Parameter) -> None:
        self.const = parameter.const
        self.dtype = parameters.usual_dtype(parameter)
        self.number: object = parameters.usual_type(parameter)


class _Target:
    """A kernel on one device, with the launch size that it last checked."""

    __slots__ = (
        "block", "function", "given_block", "given_grid", "globals", "grid", "has_blocks", "limits",
    )  # fmt: skip

    def __init__(self, function: Function, limits: Limits, globals: list[Access]) -> None:
        self.function = function
        self.limits = limits
        #: The module's globals that the user has asked for. The module adds to it.
        self.globals = globals
        self.given_grid: object = _UNSET
        self.given_block: object = _UNSET
        self.grid: _Dim3 = (0, 0, 0)
        self.block: _Dim3 = (0, 0, 0)
        self.has_blocks = False

    def resize(self, name: str, grid: Any, block: Any) -> None:
        if _is_equal_int(grid, self.given_grid) and _is_equal_int(block, self.given_block):
            return
        limits = self.limits
        blocks = _dim3(name, "grid", grid, 0, limits.max_grid)
        threads = _dim3(name, "block", block, 1, limits.max_block)
        count = threads[0] * threads[1] * threads[2]
        most = min(limits.max_threads_per_block, self.function.max_threads_per_block)
        if count > most:
            whose = "the device's" if most == limits.max_threads_per_block else "this kernel's"
            raise ValueError(
                f"{name}: a block of {count} threads is past {whose} limit, "
                f"max_threads_per_block={most}"
            )
        bound = limits.max_threads_per_dimension
        if bound is not None and max(map(operator.mul, blocks, threads)) > bound:
            raise ValueError(
                f"{name}: grid {blocks} times block {threads} is past the device's limit, "
                f"max_threads_per_dimension={bound}"
            )
        self.grid, self.block, self.has_blocks = blocks, threads, 0 not in blocks
        # Only what cannot change is remembered.
        self.given_grid = grid if type(grid) in (int, tuple) else _UNSET
        self.given_block = block if type(block) in (int, tuple) else _UNSET

    def shared_memory(self, name: str, given: Any) -> int:
        nbytes = _count(name, "shared_memory", given)
        static = self.function.static_shared_memory
        if nbytes < 0 or nbytes + static > self.limits.max_shared_memory:
            raise ValueError(
                f"{name}: shared_memory={nbytes}, with {static} static bytes, is outside the "
                f"device's limit, max_shared_memory={self.limits.max_shared_memory}"
            )
        return nbytes


class Launcher:
    """All that can be worked out about a kernel before its launch. The loop's thread owns it."""

    __slots__ = ("_pack", "_parameters", "_rules", "_targets", "context", "module", "name")

    def __init__(
        self,
        context: Context,
        name: str,
        functions: Sequence[Function],
        globals: Sequence[list[Access]],
        module: object,
    ) -> None:
        self.context = context
        self.name = name
        #: Stays loaded while any launch holds this.
        self.module = module
        self._parameters = functions[0].parameters
        self._rules = [_Rule(parameter) for parameter in self._parameters]
        self._pack: Any = parameters.layout(self._parameters).pack
        self._targets = [
            _Target(functions[site.number], site.device.limits, globals[site.number])
            for site in context.sites
        ]

    def node(self, args: tuple[Any, ...], grid: Any, block: Any, shared: Any, site: Site) -> Node:
        """Return a launch on the device of its arrays, which is most likely `site`."""
        rules = self._rules
        if len(args) != len(rules):
            return self._unusual_node(args, grid, block, shared, site)
        values: list[Any] = []
        accesses: list[Access] = []
        for rule in rules:
            value = args[len(values)]
            kind = type(value)
            if kind is rule.number:
                values.append(value)
            elif kind is Array and value._plain is rule.dtype:
                if value._site is not site:
                    if accesses or value._site.context is not self.context:
                        return self._unusual_node(args, grid, block, shared, site)
                    site = value._site
                access = value._read if rule.const else value._update
                assert access is not None
                accesses.append(access)
                values.append(access.region.start)
            else:
                return self._unusual_node(args, grid, block, shared, site)
        try:
            packed: bytes = self._pack(*values)
        except (struct.error, OverflowError):
            return self._unusual_node(args, grid, block, shared, site)
        return self._finish(packed, accesses, grid, block, shared, site)

    def globals(self) -> tuple[Access, ...]:
        return tuple([access for target in self._targets for access in target.globals])

    def operands(self, args: tuple[Any, ...]) -> list[Operand]:
        """Return the arrays among a right number of arguments."""
        found = []
        for place, value in enumerate(args):
            mode = READ if self._parameters[place].const else UPDATE
            if isinstance(value, Declared):
                mode, value = value.mode, value.value
            if isinstance(value, Array):
                found.append(operand(self.context, self.name, self._label(place), value, mode))
        return found

    def _unusual_node(
        self, args: tuple[Any, ...], grid: Any, block: Any, shared: Any, site: Site
    ) -> Node:
        if len(args) != len(self._parameters):
            wanted = ", ".join([parameter.spelling for parameter in self._parameters])
            first_missing = (
                f"; {self._label(len(args))} is missing" if len(args) < len(self._rules) else ""
            )
            raise TypeError(
                f"{self.name}({wanted}) takes {len(self._parameters)} arguments, "
                f"and got {len(args)}{first_missing}"
            )
        accesses = [a for one in self.operands(args) for a in one.view.accesses(one.mode)]
        values: list[Any] = []
        home: Site | None = None
        for place, parameter in enumerate(self._parameters):
            label = f"{self.name}: {self._label(place)}"
            value = args[place].value if isinstance(args[place], Declared) else args[place]
            if not isinstance(value, Array):
                values.append(parameters.plain_value(parameter, value, label))
                continue
            if home is not None and value._site is not home:
                raise ValueError(
                    f"{label} is on {value.device}, and an earlier array on {home.device}; "
                    f"copy them to one device"
                )
            home = value._site
            values.append(parameters.pointer_value(parameter, value, label))
            if value._plain is None:
                value._prepare()
        return self._finish(self._pack(*values), accesses, grid, block, shared, home or site)

    def _finish(
        self, packed: bytes, accesses: list[Access], grid: Any, block: Any, shared: Any, site: Site
    ) -> Node:
        target = self._targets[site.number]
        if grid is not target.given_grid or block is not target.given_block:
            target.resize(self.name, grid, block)
        nbytes = (
            0 if type(shared) is int and not shared else target.shared_memory(self.name, shared)
        )
        if target.globals:
            accesses += target.globals
        node = Node(DEVICE, self.name, tuple(accesses), site.number, COMPUTE)
        node.keep = self
        if target.has_blocks:
            node.launch = Launch(target.function, target.grid, target.block, nbytes, packed)
            if self.context.audits:
                node.launch.touches = tuple(
                    [(a.region.start, a.region.run, a.mode & WRITES != 0) for a in accesses]
                )
        return node

    def _label(self, place: int) -> str:
        return f"argument {place + 1} ({self._parameters[place].spelling})"


def _is_equal_int(given: Any, checked: Any) -> bool:
    return type(given) is int and given == checked


def _count(name: str, what: str, given: Any) -> int:
    if type(given) is bool or not hasattr(type(given), "__index__"):
        raise TypeError(f"{name}: {what} takes integers, not {type(given).__name__}")
    return operator.index(given)


def _dim3(name: str, what: str, given: Any, least: int, most: _Dim3) -> _Dim3:
    if type(given) is int and least <= given <= most[0]:
        return given, 1, 1
    several = isinstance(given, tuple | list) or getattr(given, "ndim", 0) == 1
    sizes = [_count(name, what, size) for size in (given if several else [given])]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name}: {what} has one to three dimensions, not {len(sizes)}")
    sizes += [1] * (3 - len(sizes))
    if min(sizes) < least:
        raise ValueError(f"{name}: {what}={given} has a size below {least}")
    if any(map(operator.gt, sizes, most)):
        raise ValueError(f"{name}: {what}={given} is past the device's limit, max_{what}={most}")
    return sizes[0], sizes[1], sizes[2]
