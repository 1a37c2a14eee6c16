"""What the rows share: the device, its kernels and the peer."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from .. import Device, Module, Scheduler, Task
from . import standin
from .measure import Skip
from .peer import Peer

SOURCE: Final = Path(__file__).with_name("kernels.cu")
KERNELS: Final = ("nap", "stage", "saxpy", "scale")


class Bench:
    """One run of the benchmark. It belongs to the event loop."""

    def __init__(self, device: Device, quick: bool) -> None:
        self.device = device
        self.quick = quick
        self.standin = standin.find(device.backend)
        self.is_software = device.backend == "webgpu" and "software" in device.arch
        #: For rows that are two views of one measurement.
        self.memo: dict[str, Any] = {}
        # Only HIP's clock may tick in something other than nanoseconds.
        self._ticks_per_second = 0.0 if device.backend == "hip" else 1e9

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    @cached_property
    def peer(self) -> Peer:
        """Raises `Skip` if `cuda.core` cannot run on the device."""
        return Peer(self.device, SOURCE.read_text(encoding="utf-8"), KERNELS)

    def ticks(self, seconds: float) -> int:
        """Return the argument that makes `nap` and `stage` take this long. Needs `timed`."""
        return round(seconds * self._ticks_per_second)

    @asynccontextmanager
    async def instant(self, **options: Any) -> AsyncIterator[tuple[Scheduler, Module]]:
        """Open a scheduler for timing the host. A stand-in then does nothing at all."""
        self.switch(standin.INSTANT)
        async with Scheduler(self.device, **options) as sched:
            yield sched, await sched.compile_module(SOURCE, KERNELS)

    @asynccontextmanager
    async def timed(self, **options: Any) -> AsyncIterator[tuple[Scheduler, Module]]:
        """Open a scheduler on which work takes time."""
        self.switch(standin.TIMED)
        async with Scheduler(self.device, **options) as sched:
            module = await sched.compile_module(SOURCE, KERNELS)
            if not self._ticks_per_second:
                self._ticks_per_second = await _calibrate(sched, module)
            yield sched, module

    @contextmanager
    def executing(self) -> Iterator[None]:
        """Have a stand-in compute real results. Nothing may be timed meanwhile."""
        if self.standin is not None:
            self.standin.execute(True)
        try:
            yield
        finally:
            if self.standin is not None:
                self.standin.execute(False)

    def switch(self, mode: int) -> None:
        """Put a stand-in into a mode, for a row that is about to run."""
        if self.device.backend == "webgpu":
            raise Skip(f"its kernels are CUDA C++, and {self.device} takes WGSL")
        if self.standin is not None:
            self.standin.set("mode", mode)
            self.standin.set("kernel_argument:nap", 0)
            self.standin.set("kernel_argument:stage", 0)
            self.standin.execute(False)


async def device_seconds(sched: Scheduler, submit: Callable[[], Task[None]]) -> float:
    """Return the shortest of a few runs of a task, by the device's clock."""
    sched.trace.start()
    times = []
    for _ in range(5):
        task = submit()
        await task
        assert task.elapsed is not None
        times.append(task.elapsed)
    sched.trace.stop()
    return min(times)


async def _calibrate(sched: Scheduler, module: Module) -> float:
    ticks = 10_000_000
    seconds = await device_seconds(
        sched, lambda: sched.launch(module["nap"], ticks, None, grid=1, block=1)
    )
    rate = ticks / seconds
    # Where ticks are nanoseconds, the measurement could only add its own error.
    return 1e9 if 0.8e9 < rate < 1.2e9 else rate
