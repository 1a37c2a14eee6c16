"""`streamsched doctor`."""

from __future__ import annotations

import argparse
import os
import platform
import textwrap
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Final

import anyio

from .. import __version__
from .._backends import discovery
from .._backends.device import Device
from .._errors import DeviceUnavailableError, Error
from .._scheduler import Scheduler
from .checks import CHECKS
from .devices import describe

#: Seconds for one check, with a first compilation on a slow machine.
_PATIENCE: Final = 120.0


def run(options: argparse.Namespace) -> int:
    print(f"streamsched {__version__}, Python {platform.python_version()}, {platform.platform()}")
    failures = sum(_examine(backend) for backend in discovery.BACKENDS)
    print(f"\n{failures} failed." if failures else "\nNothing failed.")
    return 1 if failures else 0


def _examine(backend: str) -> int:
    """Print a back end's state, and return the number of failures. An absent GPU is not one."""
    try:
        devices = discovery.platform(backend).devices()
    except DeviceUnavailableError as error:
        print(f"\n{backend}: not available\n  {error}")
        if backend == "hip" and (hint := _rocm_path_hint(error)):
            print(f"  {hint}")
        return 0
    failures = 0
    for device in devices:
        print(f"\n{device}: {describe(device)}")
        for name, check in CHECKS.items():
            problem = anyio.run(_attempt, device, check)
            print(f"  {'ok' if problem is None else 'FAILED':8}{name}", flush=True)
            if problem is not None:
                print(textwrap.indent(problem, " " * 10))
                failures += 1
    return failures


async def _attempt(device: Device, check: Callable[[Scheduler], Awaitable[bool]]) -> str | None:
    """Return what went wrong, if anything did."""
    try:
        with anyio.fail_after(_PATIENCE):
            async with Scheduler(device, close_timeout=5) as sched:
                right = await check(sched)
    except TimeoutError:
        return f"no answer in {_PATIENCE:.0f} s; see whether another process is hogging {device}"
    except Exception as error:
        return str(error) if isinstance(error, Error) else repr(error)
    return None if right else "the result was wrong; test the device with its vendor's tools"


def _rocm_path_hint(error: DeviceUnavailableError) -> str | None:
    """NumPy loads the system's C++ library, which can be too old for conda's HIP runtime."""
    folder = Path(
        os.environ.get("ROCM_PATH") or os.environ.get("CONDA_PREFIX") or "/opt/rocm", "lib"
    )
    searched = [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    if (
        "libamdhip64" in str(error)
        and any(folder.glob("libamdhip64.so*"))
        and folder not in searched
    ):
        return (
            f"{folder} has a HIP runtime. One from conda fails to load after NumPy unless its "
            f"own libraries come first: export LD_LIBRARY_PATH={folder}:$LD_LIBRARY_PATH"
        )
    return None
