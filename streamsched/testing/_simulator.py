"""The simulator's controls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._backends.device import Device
from .._backends.simulator import CostModel, SimulatedStream, SimulatorPlatform

_MAX_DEVICES = 256


class Simulator:
    """A machine with simulated GPUs. Pass it to `Scheduler` as the device.

    It runs real kernels on a virtual clock. With no `cost`, the order is legal but unkind, and the
    same `seed` and calls give the same order. Two conflicting operations that nothing orders raise
    `HazardError`. Any thread may use it; the machine's lock guards its state.
    """

    def __init__(self, seed: int = 0, devices: int = 1, cost: CostModel | None = None) -> None:
        if not isinstance(seed, int):
            raise TypeError(f"seed must be an int, not {type(seed).__name__}")
        if not isinstance(devices, int) or not 1 <= devices <= _MAX_DEVICES:
            raise ValueError(f"devices must be a count from 1 to {_MAX_DEVICES}, not {devices!r}")
        if cost is not None and not isinstance(cost, CostModel):
            raise TypeError(f"cost must be a CostModel or None, not {type(cost).__name__}")
        self._seed = seed
        self._platform = SimulatorPlatform(seed, devices, cost)

    @property
    def devices(self) -> list[Device]:
        """`sim:0`, `sim:1`, and so on."""
        return self._platform.devices()

    @property
    def now(self) -> float:
        """The virtual time, in seconds."""
        return self._platform.machine.now

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Let work be issued and nothing complete, until the outermost hold ends."""
        machine = self._platform.machine
        with machine.lock:
            machine.holds += 1
        try:
            yield
        finally:
            with machine.lock:
                machine.holds -= 1

    def fail(self) -> None:
        """Fault the devices for good, as a kernel that traps does."""
        self._platform.machine.health.fail("the simulated device was made to fail")

    def stream(self, device: int = 0, *, adopt: Any = None) -> SimulatedStream:
        """Return a new stream of a device, as another library would make one.

        With `adopt`, return that existing stream instead, such as the one that `run_on_stream`
        passes to its function.
        """
        platform = self._platform
        if adopt is not None:
            handle = adopt if isinstance(adopt, int) else adopt.__cuda_stream__()[1]
            stream = platform.find_stream(handle)
        elif device in range(len(self.devices)):
            stream = platform.create_stream(device)
        else:
            raise ValueError(f"there is no sim:{device}; make the Simulator with more devices")
        return SimulatedStream(platform, stream)

    def __repr__(self) -> str:
        return f"Simulator(seed={self._seed}, devices={len(self.devices)})"
