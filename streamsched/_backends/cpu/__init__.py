"""The CPU device: threads for streams, and kernels translated from PTX into C.

`HostLibrary` also works on its own; abi.h has its kernels' C interface.
"""

from .backend import CpuPlatform
from .inspection import HostInspection
from .library import HostLibrary, read_host_image

__all__ = ["CpuPlatform", "HostInspection", "HostLibrary", "read_host_image"]
