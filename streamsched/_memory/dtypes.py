"""The dtypes that `ml_dtypes` adds to NumPy."""

from __future__ import annotations

import importlib
from typing import Any, Final

import numpy as np

#: With DLPack's codes for them.
EXTENSIONS: Final = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether a dtype is from the likes of `ml_dtypes`, so that its `kind` and `str` mislead."""
    return dtype.isbuiltin == 2


def dtype_named(given: Any) -> np.dtype[Any]:
    """Like `np.dtype`, which does not know those names."""
    if isinstance(given, str) and given in EXTENSIONS:
        try:
            given = getattr(importlib.import_module("ml_dtypes"), given)
        except ImportError:
            raise TypeError(f"{given} arrays need ml_dtypes: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(given)
    return dtype
