"""`streamsched devices`."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import Any

from .._backends import devices
from .._backends.device import Device


def run(options: argparse.Namespace) -> int:
    if options.json:
        print(json.dumps([_fields(device) for device in devices()], indent=2))
    else:
        for device in devices():
            print(f"{device!s:7} {describe(device)}")
    return 0


def describe(device: Device) -> str:
    parts = [device.name, device.arch, f"{device.total_memory / 2**30:.1f} GiB"]
    if device.driver_version:
        parts.append(f"driver {device.driver_version}")
    if device.pci_bus_id:
        parts.append(f"PCI {device.pci_bus_id}")
    return ", ".join(parts)


def _fields(device: Device) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(device) if field.repr]
    clocks = device.clocks()
    return {
        "device": str(device),
        **{name: getattr(device, name) for name in names},
        "limits": dataclasses.asdict(device.limits),
        "clocks": clocks and dataclasses.asdict(clocks),
    }
