"""The CPU device: threads for streams, and CUDA C++ built by a host compiler.

`build` and `HostLibrary` also work on their own; abi.h has their C interface.
"""

from .backend import CpuPlatform
from .build import build
from .library import HostLibrary

__all__ = ["CpuPlatform", "HostLibrary", "build"]
