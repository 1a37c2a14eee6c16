"""Launches Triton kernels. Importing this does not import Triton. Start at function.py."""

from __future__ import annotations

import re
import sys
import warnings
from typing import Final

from .._calls import Launchable
from .._errors import CompileError
from .._runtime import Runtime
from .recipes import not_a_kernel

__all__ = ["adopt"]

#: We lean on names that are private to Triton, so each of these has been tested.
_OLDEST: Final = (3, 6)
_NEWEST: Final = (3, 9)


def adopt(runtime: Runtime, kernel: object) -> Launchable:
    """Return what launches a Triton kernel on one scheduler, or say why this is none."""
    triton = sys.modules.get("triton")
    if triton is None or not isinstance(kernel, triton.runtime.KernelInterface):
        raise not_a_kernel(kernel)
    _check_version(triton.__version__)
    from .function import TritonFunction

    return TritonFunction(runtime, kernel)


def _check_version(version: str) -> None:
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    text = "streamsched works with Triton {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)
    if found < _OLDEST:
        raise CompileError(f"{text}, not {version}; pip install 'streamsched[triton]'")
    if found > _NEWEST:
        warnings.warn(f"{text}, and {version} is untested", RuntimeWarning, stacklevel=4)
