"""The `sched` fixture. pytest imports this on every run, so the rest waits until it is used."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from . import Scheduler
    from .testing import Simulator

_SEED = pytest.StashKey[int]()
_CUT_SHORT = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("streamsched")
    group.addoption(
        "--streamsched-device",
        metavar="DEVICE",
        help="where the sched fixture runs: sim (the default), auto, cpu, cuda:0, or a list",
    )
    group.addoption(
        "--streamsched-seed",
        metavar="SEED",
        type=int,
        help="the simulator's seed (default: a new one for each test)",
    )
    group.addoption(
        "--streamsched-no-check",
        action="store_true",
        help="open the sched fixture without check=True",
    )


@pytest.fixture
def simulator(request: pytest.FixtureRequest) -> Simulator:
    """The simulator that `sched` runs on. On any other device, the test is skipped."""
    from .testing import Simulator

    if not _simulates(request.config):
        pytest.skip("needs the simulator")
    seed = request.config.getoption("--streamsched-seed")
    # Not the global generator, which a project may seed for its own ends.
    seed = random.SystemRandom().randrange(1 << 32) if seed is None else seed
    request.node.stash[_SEED] = seed
    return Simulator(seed)


@pytest.fixture
def _streamsched_device(request: pytest.FixtureRequest) -> object:
    if _simulates(request.config):
        return request.getfixturevalue("simulator")
    names = [name.strip() for name in request.config.getoption("--streamsched-device").split(",")]
    return names[0] if len(names) == 1 else names


@pytest.fixture
async def sched(
    request: pytest.FixtureRequest, anyio_backend: object, _streamsched_device: object
) -> AsyncIterator[Scheduler]:
    """An open `Scheduler`. A failure that the test did not see is raised when it closes."""
    import anyio

    from . import Scheduler

    check = not request.config.getoption("--streamsched-no-check")
    async with Scheduler(_streamsched_device, check=check) as scheduler:
        yield scheduler
        # No exception reaches a fixture, and a plain close would wait for ever for what the test
        # was still holding. A cancelled one withdraws what it can, and heeds `close_timeout`.
        if request.node.stash.get(_CUT_SHORT, False):
            with anyio.move_on_after(0):
                await scheduler.aclose()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    item.stash[_CUT_SHORT] = call.excinfo is not None
    report = yield
    if report.failed and _SEED in item.stash:
        seed = item.stash[_SEED]
        text = f"simulator seed {seed}; repeat this order with --streamsched-seed={seed}"
        report.sections.append(("streamsched", text))
    return report


def _simulates(config: pytest.Config) -> bool:
    return config.getoption("--streamsched-device") in (None, "sim", "simulator")
