"""Checks of plain arguments."""

from __future__ import annotations

import math
import numbers
from typing import Any, Final

import numpy as np

from .._backends import Device
from .._memory import MAX_DIMENSIONS

_MAX_LISTED: Final = 1 << 28


def count(what: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} is an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{what} must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"{what}={value} is past the limit of {most:,}")
    return int(value)


def seconds(what: str, value: Any) -> float:
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} is a number of seconds, not {type(value).__name__}")
    if not float(value) >= 0:
        raise ValueError(f"{what} cannot be {value}")
    return float(value)


def memory_limit(value: Any, device: Device) -> int | None:
    if value is None:
        return None
    if not isinstance(value, float | np.floating):
        return count("memory_limit", value)
    if not 0 < value <= 1:
        raise ValueError(
            f"memory_limit={value} is a float, so a fraction in (0, 1]; give bytes as an integer"
        )
    return int(value * device.total_memory)


def refuse_endless(host: object) -> None:
    """Lists can share their rows, or hold themselves, and NumPy would go through them all."""
    items, depth = 1, 0
    while isinstance(host, list | tuple) and host:
        items, depth, host = items * len(host), depth + 1, host[0]
        if depth > MAX_DIMENSIONS:
            raise ValueError(f"to_device: an array has at most {MAX_DIMENSIONS} dimensions")
        if items > _MAX_LISTED:
            raise ValueError(
                f"to_device: the lists are past the limit of {_MAX_LISTED:,} items; pass an array"
            )
