"""A graph's parameters, and putting values in place of placeholders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Placeholder, tensors
from .._engine import READ
from .._mirrors import Mirror
from .binder import is_container, overwrite, read
from .containers import Spot, transform, unmarked


class Parameter(Placeholder):
    """Stands for a scalar or an array in a capture. Each replay may give it another value.

    An array's values have the shape, the dtype, the strides and the device of its default.
    """

    __slots__ = ("_default",)

    def __init__(self, default: Any) -> None:
        if not is_one_value(default):
            raise TypeError(
                f"a Parameter stands for one scalar or one array, not {type(default).__name__}"
            )
        self._default = default

    @property
    def default(self) -> Any:
        return self._default

    def __repr__(self) -> str:
        shown = self._default
        if is_array(shown) and not isinstance(shown, Array | Mirror):
            return f"Parameter(<{type(shown).__name__} {shown.dtype}{list(shown.shape)}>)"
        return f"Parameter({shown!r})"

    def _refusal(self, label: object) -> Exception:
        return TypeError(f"{label} is a Parameter, which only a task inside a capture takes")


def is_one_value(value: object) -> bool:
    """Whether a parameter can stand for it."""
    return not (is_container(value) or isinstance(value, Parameter) or unmarked(value)[1])


def is_array(value: object) -> bool:
    return isinstance(value, Array | Mirror | np.ndarray) or tensors.is_on_host(value)


def leaves(arguments: Sequence[Any]) -> list[Any]:
    """Return each thing, at any depth, that is neither a container nor a plain scalar."""
    found: dict[int, Any] = {}
    for argument in arguments:
        transform(argument, lambda leaf, _: found.setdefault(id(leaf), leaf))
    return list(found.values())


def replace(arguments: Sequence[Any], convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Return arguments with their leaves converted. An argument with no new leaf stays as it is."""
    changed = False

    def swap(leaf: Any, spot: Spot) -> Any:
        nonlocal changed
        value = convert(leaf)
        changed |= value is not leaf
        # The walk takes the marks off containers, so they go on the arrays inside.
        if spot.mode is not None and (is_array(value) or isinstance(value, Parameter)):
            return read(value) if spot.mode == READ else overwrite(value)
        return value

    results = []
    for argument in arguments:
        changed = False
        result = transform(argument, swap)
        results.append(result if changed else argument)
    return tuple(results)
