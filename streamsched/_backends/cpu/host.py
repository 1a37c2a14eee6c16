"""What the host's processor is."""

from __future__ import annotations

import os
import platform


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def model() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            line = next((line for line in lines if line.startswith("model name")), "")
    except OSError:
        line = ""
    return line.partition(":")[2].strip() or f"{platform.machine()} CPU"
