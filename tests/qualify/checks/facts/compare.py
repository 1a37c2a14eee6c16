"""Measures each fact, compares it with the assumption, and times the driver's common calls."""

import json
import statistics
import sys
import time

import pytest

from tests import standin
from tests.raw import SLEEPS, UNTIMED

from ..support import Driver, python
from . import FACTS, rules, waits  # noqa: F401  (they register the facts)

pytestmark = pytest.mark.on("gpu")

_drivers = {}


@pytest.fixture
def driver(backend):
    if backend not in _drivers:
        _drivers[backend] = Driver(backend)
    yield _drivers[backend]
    for stream in _drivers[backend].streams:
        _drivers[backend].drain(stream)


def breaches():
    """Return the kinds of the stand-in's rules that were broken. Breaking them is the point."""
    control = standin.rehearsed()
    return [text.partition(":")[0] for text in control.take_breaches()] if control else []


@pytest.mark.parametrize("fact", FACTS.values(), ids=FACTS)
def test_fact(backend, driver, fact, record_property):
    if backend.partition(":")[0] not in fact.vendors:
        pytest.skip(f"a fact of {fact.vendors[0]} alone")
    try:
        if fact.alone:
            output = python("-m", __name__, backend, fact.text, device=backend)
            found = json.loads(output.splitlines()[-1])
        else:
            found = fact.measure(driver)
    finally:
        broken = breaches()
    if fact.breach in broken:
        verdict = "refused by the stand-in"
    elif found == fact.assumed:
        verdict = "as assumed"
    else:
        verdict = "harmless" if not standin.rehearsed() and fact.harmless(found) else "DIFFERS"
    figures = {"fact": fact.text, "assumed": fact.assumed, "found": found, "verdict": verdict}
    for item in figures.items():
        record_property(*item)
    assert verdict != "DIFFERS", f"{fact.text}: assumed {fact.assumed}, found {found}"


@pytest.mark.parametrize(
    ("what", "flags"),
    [
        ("a launch", None),
        ("a launch and a record", UNTIMED),
        ("a launch and a record of a blocking event", UNTIMED | SLEEPS),
        ("a launch and a record of a timed event", 0),
    ],
)
def test_cost(driver, what, flags, record_property):
    """The host's time includes ctypes, so only the differences between rows are the driver's."""
    stream, count, host, device = driver.streams[0], 50, [], []
    events = [None if flags is None else driver.event(flags) for _ in range(count)]
    for _ in range(9):
        with driver.held(stream):
            first, start = driver.mark(stream), time.perf_counter()
            for event in events:
                driver.tick(stream)
                if event:
                    driver.do("record", event, stream)
            host.append((time.perf_counter() - start) * 1e6 / count)
            last = driver.mark(stream)
        driver.drain(stream)
        device.append(driver.milliseconds(first, last) * 1e3 / count)
    record_property("cost of", what)
    record_property("on the host, us", statistics.median(host))
    record_property("on the device, us", statistics.median(device))
    assert min(device) > 0


if __name__ == "__main__":
    print(json.dumps(FACTS[sys.argv[2]].measure(sys.argv[1])))
    breaches()
