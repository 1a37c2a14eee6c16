"""How long things take on a simulated device."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._compile import Parameter
from ..commands import HOST, Copy, Fill, Launch

Extent = tuple[int, int, int]
KernelDuration = Callable[[str, Extent, Extent, tuple[Any, ...]], float]


@dataclass(frozen=True, kw_only=True)
class CostModel:
    """The speeds of a simulated device, in seconds and bytes per second."""

    #: How many kernels one device runs at once.
    compute_streams: int = 8
    #: Of the one copy engine in each direction. Copies between devices use the source's.
    upload_bandwidth: float = 25e9
    download_bandwidth: float = 25e9
    #: Of fills, and of copies within a device.
    memory_bandwidth: float = 1e12
    #: From issuing a command to the earliest that it can start.
    launch_latency: float = 5e-6
    #: From an event's completion to the earliest that the host can see it.
    wake_latency: float = 20e-6
    #: A number, or `f(name, grid, block, arguments)`, where pointers are integers and structs are
    #: bytes. The time that a kernel spends in `__nanosleep` is added.
    kernel_duration: float | KernelDuration = 10e-6

    def __post_init__(self) -> None:
        if not isinstance(self.compute_streams, int) or self.compute_streams < 1:
            raise ValueError(f"compute_streams must be at least 1, not {self.compute_streams!r}")
        for name in ("upload_bandwidth", "download_bandwidth", "memory_bandwidth"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)!r}")
        seconds(self.launch_latency, "launch_latency")
        seconds(self.wake_latency, "wake_latency")
        if not callable(self.kernel_duration):
            seconds(self.kernel_duration, "kernel_duration")


def seconds(value: float, name: str) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of seconds from 0 up, not {value!r}")
    return float(value)


class Timing:
    """Answers the machine's questions about time from a cost model. Immutable."""

    def __init__(self, cost: CostModel) -> None:
        self._cost = cost
        self.launch_latency = cost.launch_latency
        self.wake_latency = cost.wake_latency

    def engine(
        self, command: Launch | Copy | Fill, device: int
    ) -> tuple[tuple[str, int], int] | None:
        """Return the engine that a command occupies and how many fit in it, if it needs one."""
        if isinstance(command, Launch):
            return ("compute", device), self._cost.compute_streams
        if isinstance(command, Copy) and command.src_device != command.dst_device:
            return ("upload" if command.src_device == HOST else "download", device), 1
        return None

    def hesitation(self) -> float:
        """Return how long a command that could start does not."""
        return 0.0

    def runs_on(self) -> bool:
        """Return whether a step goes on past the event that it has just completed."""
        return False

    def duration(self, command: Launch | Copy | Fill) -> float:
        cost = self._cost
        if isinstance(command, Launch):
            if not callable(cost.kernel_duration):
                return cost.kernel_duration
            function = command.function
            arguments = tuple(_argument(each, command.parameters) for each in function.parameters)
            given = cost.kernel_duration(function.name, command.grid, command.block, arguments)
            return seconds(given, f"the kernel_duration of {function.name}")
        if not isinstance(command, Copy):
            return command.count * command.element_size / cost.memory_bandwidth
        nbytes = command.width * command.height
        if command.src_device == command.dst_device:
            return nbytes / cost.memory_bandwidth
        uploads = command.src_device == HOST
        return nbytes / (cost.upload_bandwidth if uploads else cost.download_bandwidth)


class UnkindTiming(Timing):
    """Delays that are spread so widely that any legal order can come up.

    The machine's lock guards the generator.
    """

    def __init__(self, seed: int) -> None:
        super().__init__(CostModel(launch_latency=0, wake_latency=0, kernel_duration=1e-6))
        self._random = random.Random(seed).random

    def engine(self, command: Launch | Copy | Fill, device: int) -> None:
        return None

    def hesitation(self) -> float:
        # From 0.1 us to 1 ms, mostly short: now and then, one command is passed by a long chain.
        return 1e-7 * math.pow(1e4, self._random() ** 2)

    def runs_on(self) -> bool:
        return self._random() < 0.25


def _argument(parameter: Parameter, packed: bytes) -> Any:
    data = packed[parameter.offset : parameter.offset + parameter.size]
    if parameter.kind == "pointer":
        return int.from_bytes(data, "little")
    if parameter.dtype == "bfloat16" and parameter.kind == "scalar":
        return np.frombuffer(b"\0\0" + data, "float32").item()
    return np.frombuffer(data, parameter.dtype).item() if parameter.kind == "scalar" else data
