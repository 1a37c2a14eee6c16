"""Steers the test suite's stand-in driver, when that is what has been loaded."""

from __future__ import annotations

import ctypes
import os
from typing import Final

from .. import DeviceError

INSTANT: Final = 2
TIMED: Final = 3

_LIBRARIES: Final = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}


class StandIn:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._set = library.standin_set
        self._set.argtypes = ctypes.c_char_p, ctypes.c_double

    def set(self, key: str, value: float) -> None:
        if self._set(key.encode(), value):
            raise DeviceError(f"the stand-in driver refused {key}={value}; rebuild it")

    def execute(self, really: bool) -> None:
        """Say whether copies and kernels are carried out, which happens on the caller's time."""
        self.set("move_bytes", really)
        self.set("run_kernels", really)


def find(backend: str) -> StandIn | None:
    if backend not in _LIBRARIES or not hasattr(os, "RTLD_NOLOAD"):
        return None
    try:
        library = ctypes.CDLL(_LIBRARIES[backend], os.RTLD_NOLOAD)
    except OSError:
        return None
    return StandIn(library) if hasattr(library, "standin_set") else None
