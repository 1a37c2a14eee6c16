"""A back end on PyOpenCL and PoCL: evidence from a driver that we did not write.

It has no addresses, no graphs and no CUDA C++, and the scheduler needs no special case for it.
Pass `device()` to `Scheduler`. The only source that it compiles is `tests.kernels.SOURCE`.
"""

import os

from streamsched import _errors
from streamsched._backends.device import Device
from tests.support import require, require_module


def device() -> Device:
    """Return PoCL's device, or skip the test (in CI, fail it) if there is none."""
    # Read when PoCL starts. Every kernel that a test holds ties up one of its threads.
    for variable in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"):
        os.environ.setdefault(variable, "16")
    # Otherwise each new block size costs a compilation.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    require_module("pyopencl")
    from .backend import OpenClPlatform

    try:
        return OpenClPlatform().devices()[0]
    except _errors.DeviceUnavailableError as error:
        require(False, str(error))
        raise
