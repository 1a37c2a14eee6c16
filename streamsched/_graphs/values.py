"""Checks the values that a replay gives a graph's parameters."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from .._arrays import Array
from .._calls import Parameter, is_array, is_one_value
from .._mirrors import Mirror
from .._torch import tensors


def checked_values(parameters: Collection[Parameter], given: Any) -> dict[Parameter, Any]:
    """Return a value for each parameter. Each task's own checks are still to come."""
    if given is not None and not isinstance(given, Mapping):
        kind = type(given).__name__
        raise TypeError(f"replay takes a mapping of parameters to values, not {kind}")
    values = {one: one.default for one in parameters}
    for parameter, value in (given or {}).items():
        if not isinstance(parameter, Parameter):
            raise TypeError(f"replay: the key {reprlib.repr(parameter)} is no Parameter")
        if parameter not in values:
            raise ValueError(f"replay: no task of this graph takes {parameter!r}")
        _compare(f"replay: the value for {parameter!r}", value, parameter.default)
        values[parameter] = value
    return values


def _compare(label: str, value: Any, default: Any) -> None:
    if not is_one_value(value) or _sort_of(value) != _sort_of(default):
        raise TypeError(f"{label} must be {_sort_of(default)}, not {type(value).__name__}")
    if not is_array(default):
        return
    new, usual = _layout(value, label), _layout(default, label)
    for trait, expected in usual.items():
        if new.get(trait, expected) != expected:
            error = TypeError if trait == "dtype" else ValueError
            raise error(f"{label} has the {trait} {new[trait]}, and the default {expected}")


def _sort_of(value: Any) -> str:
    if isinstance(value, Array | Mirror):
        return "an Array or a mirror"
    return "a host array" if is_array(value) else "a scalar"


def _layout(array: Any, label: str) -> dict[str, object]:
    """Return what each value has to share with the default. A mirror has no place or strides."""
    if tensors.is_on_host(array):
        array = tensors.host_array(array, "replay", label)
    layout: dict[str, object] = {"shape": array.shape, "dtype": array.dtype}
    if isinstance(array, Array):
        layout["device"], array = array.device, array._view
    if not isinstance(array, Mirror) and array.nbytes:
        axes = zip(array.strides, array.shape, strict=True)
        layout["strides"] = tuple(stride if length > 1 else 0 for stride, length in axes)
    return layout
