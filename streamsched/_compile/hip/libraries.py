"""Which copy of ROCm the bindings open.

PyTorch for ROCm carries its own runtime, and a second one in the process would share no streams or
memory with it.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_LOADED = re.compile(rb" (/.*/libamdhip64[^/\s]*)$", re.MULTILINE)
_redirecting = threading.Lock()


def shared_runtime() -> Path | None:
    """Return the runtime that this process has loaded, or else the one that PyTorch would load."""
    with suppress(OSError):
        if match := _LOADED.search(Path("/proc/self/maps").read_bytes()):
            return Path(os.fsdecode(match[1]))
    torch = PathFinder.find_spec("torch")
    return (
        _library(Path(torch.origin).parent / "lib", "amdhip64") if torch and torch.origin else None
    )


def _library(folder: Path, name: str) -> Path | None:
    return min(folder.glob(f"lib{name}.so*"), default=None)


@contextmanager
def sharing_runtime() -> Iterator[None]:
    """For the first call into a library, which is when hip-python decides where that is."""
    from rocm.bindings.util import paths

    runtime = shared_runtime()
    with _redirecting:
        usual = paths.get_library_path

        def locate(name: str, *more: Any) -> Any:
            # A newer compiler's code might not load, so the runtime's own comes first too.
            path = runtime and (runtime if name == "amdhip64" else _library(runtime.parent, name))
            return os.fsencode(path) if path else usual(name, *more)

        paths.get_library_path = locate
        try:
            yield
        finally:
            paths.get_library_path = usual
