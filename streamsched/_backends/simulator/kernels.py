"""Runs host builds of kernels on the virtual clock."""

from __future__ import annotations

import socket
import threading
from typing import cast

from ..._errors import DeviceLostError
from ..commands import Launch
from ..cpu import abi
from ..cpu.library import HostFunction

# Turns of a wait after which a kernel counts as stuck, until something else has happened.
_PATIENCE = 4096


def run(launch: Launch, control: abi.Control) -> float:
    """Run a kernel that never waits on memory, and return the seconds that it slept."""
    cast(HostFunction, launch.function).run(launch, control)
    return int(control.slept) / 1e9


class Spinner:
    """A launch that may spin until the host, or another stream, changes memory.

    It must be set aside in the middle, and a kernel's state is tied to its host thread, so it
    borrows a thread as a coroutine: that thread runs only while `advance` waits for it. The
    machine's step lock guards it.
    """

    def __init__(self, launch: Launch, usual: abi.Control) -> None:
        self._launch = launch
        self._control = abi.Control(
            stop=usual.stop, simulated=1, seed=usual.seed, patience=_PATIENCE
        )
        self._thread: threading.Thread | None = None
        self._fault: DeviceLostError | None = None
        self._ours, self._theirs = socket.socketpair()
        for end in (self._ours, self._theirs):
            end.setblocking(True)
        self._control.baton = self._theirs.fileno()

    def advance(self) -> float | None:
        """Let it run. Return the seconds that it slept once it has ended, or `None` if stuck."""
        stalled_before = self._thread is not None
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="streamsched spin", daemon=True)
            self._thread.start()
        else:
            self._ours.send(b"\0")
        if self._ours.recv(1):
            return None
        self.end()
        if self._fault is not None:
            raise self._fault
        # How often it slept while stuck says only how often it was tried.
        return 0.0 if stalled_before else int(self._control.slept) / 1e9

    def end(self) -> None:
        self._ours.close()
        if self._thread is not None:
            self._thread.join()

    def _run(self) -> None:
        with self._theirs:
            try:
                run(self._launch, self._control)
            except DeviceLostError as fault:
                self._fault = fault
