"""Empties the GPUs for a call that waits for them, such as a free or a module's load.

While that waits, the driver blocks every other thread's launches, which would stop the event loop.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Final

from .._backends import Device
from .._engine import Engine
from . import process

#: Seconds for which a call that nobody waits for looks for a moment when the devices are idle.
_PATIENCE: Final = 2.0


@contextmanager
def lull(devices: Sequence[Device], is_wanted: Callable[[], bool]) -> Iterator[None]:
    """Keep all schedulers' new work on the host, and enter once what they had issued has ended."""
    engines = [one for one in process.running.copy() if set(one.backend.devices) & set(devices)]
    deadline = time.monotonic() + _PATIENCE
    while True:
        is_due = is_wanted() or time.monotonic() > deadline
        with ExitStack() as holds:
            if is_due or _are_idle(engines, True):
                for engine in engines:
                    engine.streams.hold(True)
                    holds.callback(engine.streams.hold, False)
                # A function that is running may be waiting for work that is now held.
                while is_due and not _are_idle(engines, False):
                    time.sleep(0.0005)
                if is_due or _are_idle(engines, True):
                    yield
                    return
        time.sleep(0.005)


def _are_idle(engines: list[Engine], with_functions: bool) -> bool:
    return all(engine.streams.are_idle(with_functions) for engine in engines)
