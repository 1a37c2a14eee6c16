"""Checks of plain arguments."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any

import numpy as np

from .._backends import Device


def positive(what: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} is an integer, not {type(value).__name__}")
    if int(value) < 1:
        raise ValueError(f"{what} must be at least 1, not {value}")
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
        return positive("memory_limit", value)
    if not 0 < value <= 1:
        raise ValueError(
            f"memory_limit={value} is a float, so a fraction in (0, 1]; give bytes as an integer"
        )
    return int(value * device.total_memory)


def element(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Return the bytes of one value. It may be rounded to a float, and lose nothing else."""
    if value is None or (isinstance(value, str | bytes) and dtype.kind not in "SUVMm"):
        raise TypeError(f"fill: {value!r} is no {dtype}")
    cell = np.zeros((), dtype)
    try:
        with warnings.catch_warnings(), np.errstate(all="raise", under="ignore"):
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            if isinstance(value, np.ndarray) and value.shape:
                raise TypeError("it takes one value; use sched.copy for an array")
            cell[()] = value
    except (OverflowError, FloatingPointError, ValueError) as error:
        raise ValueError(f"fill: {dtype} cannot hold {value!r}: {error}") from None
    except (TypeError, np.exceptions.ComplexWarning) as error:
        raise TypeError(f"fill: {dtype} cannot hold {value!r}: {error}") from None
    if dtype.kind in "biuSU" and not _holds(cell, value):
        raise ValueError(f"fill: {dtype} cannot hold {value!r}")
    return cell.tobytes()


def _holds(cell: np.ndarray[Any, Any], value: Any) -> bool:
    if cell.dtype.kind in "SU":
        return bool(cell == np.asarray(value).astype(cell.dtype.kind))
    return bool(cell.item() == value)
