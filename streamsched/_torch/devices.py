"""PyTorch's names for devices, and ours."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from .._backends import GPU_BACKENDS, Device


def load() -> Any:
    try:
        return sys.modules.get("torch") or importlib.import_module("torch")
    except ModuleNotFoundError as error:
        error.add_note("This needs PyTorch; install the build that fits your device.")
        raise


def has_gpu() -> bool:
    """Whether PyTorch has used one, so that its streams may hold work."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


def ours(wanted: Any) -> Any:
    """Return our name for a `torch.device`, or for each in a list, and anything else as it is."""
    torch: Any = sys.modules.get("torch")
    if isinstance(wanted, list | tuple):
        return [one if isinstance(one, list | tuple) else ours(one) for one in wanted]
    if type(wanted) is not getattr(torch, "device", None):
        return wanted
    if wanted.type != "cuda":
        return str(wanted)
    index = wanted.index
    if index is None:
        index = torch.cuda.current_device() if has_gpu() else 0
    return f"{'hip' if torch.version.hip else 'cuda'}:{index}"


def preferred(wanted: Any) -> Any:
    """Like `ours`. A process that has put a tensor on a GPU means that one by "auto"."""
    is_free = isinstance(wanted, str) and wanted == "auto" and not os.getenv("STREAMSCHED_DEVICE")
    return ours(load().device("cuda") if is_free and has_gpu() else wanted)


def theirs(device: Device, call: str) -> Any:
    torch = load()
    if device.backend not in GPU_BACKENDS:
        return torch.device("cpu")
    if not (torch.version.hip if device.backend == "hip" else torch.version.cuda):
        raise RuntimeError(
            f"{call}: PyTorch {torch.__version__} was not built for {device}; "
            f"install a build that was, or use the device 'cpu'"
        )
    return torch.device("cuda", device.index)
