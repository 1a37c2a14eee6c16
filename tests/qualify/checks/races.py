"""Random programs on buffers that keep a device busy for long enough that a missing edge shows."""

import itertools
import time

import pytest

import streamsched as ss
from tests import standin
from tests.cuts import cut_waits
from tests.properties.memory import LARGE, SMALL
from tests.properties.test_programs import run, without

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

#: Past the sizes that a driver copies inline, and within a staging slot.
RACING = 512 * SMALL


@pytest.mark.parametrize(
    ("nbytes", "streams", "seconds"),
    [(SMALL, None, 4), (RACING, None, 10), (RACING, 2, 3), (LARGE, None, 3)],
)
async def test_programs_equal_serial_numpy(rig, nbytes, streams, seconds, record_property):
    end = time.monotonic() + seconds
    async with rig.open(len(rig.devices) if ":" in rig.name else 1, streams=streams) as lab:
        for count in itertools.count(1):
            await run(lab, [1000 + count], nbytes, 12 if nbytes == LARGE else 40)
            if time.monotonic() > end:
                break
        tasks = lab.sched.statistics().submitted
    figures = {"buffer bytes": nbytes, "streams": streams, "programs": count, "tasks": tasks}
    for item in figures.items():
        record_property(*item)


@pytest.mark.needs("independent_streams")
async def test_without_their_edges_they_go_wrong(rig, monkeypatch):
    cut_waits(monkeypatch, rig.name)
    # The scheduler takes tasks for ended too soon, so nothing may be freed while they run.
    kind = without("replace", "pipeline", "capture", "replay")
    with pytest.raises((AssertionError, ss.HazardError), match="wrong bytes"):
        async with rig.open() as lab:
            try:
                await run(lab, range(50), RACING, kind=kind)
            finally:
                time.sleep(0.5)  # No event says when that work really ends.
    if control := standin.rehearsed():
        control.take_breaches()
