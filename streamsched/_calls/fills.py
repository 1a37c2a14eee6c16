"""Turns the value of a fill into bytes, if its dtype can hold it."""

from __future__ import annotations

import importlib
import reprlib
import warnings
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from .._memory import is_extension

#: A value for any dtype, with no bit set.
ZEROS: Final = object()
_FINER_THAN_SECONDS: Final = ("ms", "us", "ns", "ps", "fs", "as")


def largest(dtype: np.dtype[Any]) -> float:
    """For a narrow float with both signs, return its largest number; else one below every size."""
    if "float" not in dtype.name:
        return -1
    limits = (importlib.import_module("ml_dtypes") if is_extension(dtype) else np).finfo(dtype)
    return float(limits.max) if limits.min < 0 else -1


def element(value: Any, dtype: np.dtype[Any]) -> bytes:
    """Return the bytes of one value. A float or a time may be rounded, and nothing else is lost."""
    takes_text = dtype.kind in "SUVMm" and not is_extension(dtype)
    if value is None or (isinstance(value, str | bytes) and not takes_text):
        raise TypeError(f"fill: {reprlib.repr(value)} is no {dtype}")
    cell = np.zeros((), dtype)
    try:
        with warnings.catch_warnings(), np.errstate(all="raise", under="ignore"):
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            if isinstance(value, np.ndarray) and (value.shape or np.ma.is_masked(value)):
                raise TypeError("it takes one value; use sched.copy for an array")
            cell[()] = value
        with np.errstate(all="ignore"):
            if _holds(cell, value):
                return cell.tobytes()
        raise ValueError(f"it would become {cell}")
    except (OverflowError, FloatingPointError, ValueError) as error:
        raise ValueError(f"fill: {dtype} cannot hold {reprlib.repr(value)}: {error}") from None
    except (TypeError, np.exceptions.ComplexWarning) as error:
        raise TypeError(f"fill: {dtype} cannot hold {reprlib.repr(value)}: {error}") from None


def _holds(cell: NDArray[Any], value: Any) -> bool:
    """Whether a cast has kept a value, or the values of an array in a field."""
    dtype = cell.dtype
    if isinstance(value, np.ndarray) and not value.shape:
        value = value[()]
    if cell.shape:
        places = np.ndindex(cell.shape)
        spread = np.broadcast_to(np.asarray(value, dtype if dtype.names else object), cell.shape)
        return all(_holds(cell[(*place, ...)], spread[place]) for place in places)
    if dtype.names is not None:
        whole = not isinstance(value, tuple | np.void)
        values = [value] * len(dtype.names) if whole else value
        return all(map(_holds, (cell[name] for name in dtype.names), values))
    if dtype.kind in "SU":
        return bool(cell == np.asarray(value).astype(dtype.kind))
    if dtype.type is np.void:
        return not isinstance(value, bytes) or len(value.rstrip(b"\0")) <= dtype.itemsize
    if dtype.kind in "Mm":
        return _holds_time(cell, value)
    if isinstance(value, np.generic):
        value = value.item()
    if "float" not in dtype.name and "complex" not in dtype.name:
        return bool(cell.item() == value)
    return not is_extension(dtype) or _holds_narrow(complex(cell.item()), complex(value), dtype)


def _holds_time(cell: NDArray[Any], value: Any) -> bool:
    """NumPy lets a conversion to a finer unit wrap around, so compare in a coarse one."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.datetime_data(value.dtype)[0] == "generic":
            return True
    elif isinstance(value, int | np.integer):
        return bool(cell.astype(np.int64) == value)
    fine = np.datetime_data(cell.dtype)[0] in _FINER_THAN_SECONDS
    coarse = np.dtype(f"{cell.dtype.kind}8[s]") if fine else cell.dtype
    wanted = np.array(value, coarse)
    if not fine and isinstance(value, np.generic) and np.can_cast(value.dtype, cell.dtype):
        coarse, wanted = value.dtype, np.asarray(value)
    kept = cell.astype(coarse)
    return bool(kept == wanted or (np.isnat(kept) and np.isnat(wanted)))


def _holds_narrow(kept: complex, value: complex, dtype: np.dtype[Any]) -> bool:
    """`ml_dtypes` turns what is out of range into NaN, infinity or its largest number."""
    limits = importlib.import_module("ml_dtypes").finfo(dtype)
    most = float(limits.max) * (1 + float(limits.eps) / 2)
    return all(
        np.isfinite(one) and abs(given) <= most
        if np.isfinite(given)
        else one == given or (np.isnan(one) and np.isnan(given))
        for one, given in ((kept.real, value.real), (kept.imag, value.imag))
    )
