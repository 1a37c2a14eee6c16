"""A stand-in through ctypes, for tests that break its rules on purpose."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor

from tests.raw import Raw

from .control import Control


class RawStandIn(Raw):
    def __init__(self, control: Control) -> None:
        self.control = control
        self._threads = ThreadPoolExecutor(4)
        arch = "gfx90a" if control.vendor == "hip" else "sm_86"
        super().__init__(control.vendor, str(control.path), arch, (0, 1))

    def close(self) -> None:
        self.control.reset()
        self._threads.shutdown()
        super().close()
        self.control.reset()

    def elsewhere(self, name: str, *args: object) -> Future[int]:
        """Start a call on another thread, and return once it is inside the driver."""
        before = self.control.counts()[self.name(name)]

        def run() -> int:
            self.bind(0)
            return self.call(name, *args)

        future = self._threads.submit(run)
        while self.control.counts()[self.name(name)] == before and not future.done():
            pass
        return future

    def breaches(self) -> list[str]:
        """Return the kinds of the rules that were broken, and forget them."""
        return [breach.partition(":")[0] for breach in self.control.take_breaches()]
