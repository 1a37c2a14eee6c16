"""What a row of the benchmark yields, and how contenders take turns."""

from __future__ import annotations

import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Final

import anyio
from anyio.lowlevel import checkpoint

from .. import Error, Scheduler

#: Runs one round, and returns its figure.
Contender = Callable[[], Awaitable[float]]

#: Seconds of Python that a busy loop runs between its turns.
_SLICE: Final = 1e-3
#: It rests for one slice in so many. A loop that drops and retakes the GIL more often than Python
#: forces a switch can otherwise starve other threads for seconds.
_REST_EVERY: Final = 50


class Skip(Error):
    """A row cannot run here. The message says why."""


class WrongResult(Error):
    """A contender computed the wrong thing, so its time means nothing."""


@dataclass(frozen=True)
class Figures:
    """Our figure and the peer's, in one unit."""

    unit: str
    ours: float
    peer: float | None = None
    #: Why a row that has a peer ran without it.
    skipped: str | None = None
    details: dict[str, float] = field(default_factory=dict)


async def medians(rounds: int, *contenders: Contender) -> list[float]:
    """Return each contender's median, after a round to warm up.

    They take turns, in alternating order, so that a drift in the machine's speed hits all alike.
    """
    samples: list[list[float]] = [[] for _ in contenders]
    turns = list(zip(contenders, samples, strict=True))
    for _ in range(1 + rounds):
        for contender, taken in turns:
            taken.append(await contender())
        turns.reverse()
    return [statistics.median(taken[1:]) for taken in samples]


def host_cost(sched: Scheduler, submit: Callable[[int], object], count: int) -> Contender:
    """Return a contender for the processor's microseconds for each of so many tasks."""

    async def cost() -> float:
        start = time.process_time()
        submit(count)
        await sched.join()
        return cpu_microseconds_since(start) / count

    return cost


def microseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e6


def cpu_microseconds_since(start: float) -> float:
    """Of all the process's threads, from a reading of `time.process_time`."""
    return (time.process_time() - start) * 1e6


def expect(condition: object, who: str) -> None:
    if not condition:
        raise WrongResult(f"{who} computed a wrong result; run `streamsched doctor`")


@asynccontextmanager
async def busy_loop() -> AsyncIterator[None]:
    """Keep the event loop running Python, with the GIL held, throughout the block."""

    async def churn() -> None:
        while True:
            for _ in range(_REST_EVERY - 1):
                end = time.perf_counter() + _SLICE
                while time.perf_counter() < end:
                    pass
                await checkpoint()
            await anyio.sleep(_SLICE)

    passing: Exception | None = None
    async with anyio.create_task_group() as group:
        group.start_soon(churn)
        try:
            yield
        except Exception as error:
            passing = error  # Kept from the task group, which would wrap it.
        group.cancel_scope.cancel()
    if passing is not None:
        raise passing
