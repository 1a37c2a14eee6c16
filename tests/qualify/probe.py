"""Prints, as JSON, the devices named and the versions of the software around them."""

import contextlib
import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path

import streamsched as ss
from streamsched._backends import resolve
from streamsched._bench import standin

_PACKAGES = (
    "anyio", "cuda-bindings", "cuda-core", "cuda-pathfinder", "cupy", "hip-python", "numba",
    "numba-cuda", "numpy", "nvidia-cuda-nvrtc", "pytest", "torch", "trio", "triton", "uvloop",
    "wgpu",
)  # fmt: skip
#: These change what the stages see.
_SETTINGS = (
    "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_MODULE_LOADING", "CUDA_VISIBLE_DEVICES",
    "GPU_MAX_HW_QUEUES", "HIP_VISIBLE_DEVICES",
)  # fmt: skip


def versions(device):
    found = {"streamsched": ss.__version__, "python": platform.python_version()}
    found |= {"system": platform.platform(), "driver": device.driver_version}
    with contextlib.suppress(OSError):
        found["kernel module"] = Path("/sys/module/nvidia/version").read_text().strip()
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name.partition("-cuda1")[0].removesuffix("-cu12") in _PACKAGES:
            found.setdefault(name, package.version)
    return found


def main(names):
    try:
        devices = resolve([name.strip() for name in names.split(",")])
    except (ValueError, ss.Error) as error:
        sys.exit(str(error))
    first = devices[0]
    device = {
        "device": ",".join(map(str, devices)),
        "name": first.name,
        "arch": first.arch,
        "total_memory": first.total_memory,
        "stand_in": standin.find(first.backend) is not None,
        "software": first._platform.is_software(first),
        "host_cpu": resolve("cpu")[0].name,
        "host_cores": os.cpu_count(),
        "settings": {name: os.environ[name] for name in _SETTINGS if name in os.environ},
    }
    print(json.dumps({"device": device, "versions": versions(first)}))


if __name__ == "__main__":
    main(sys.argv[1])
