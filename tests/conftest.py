"""Fixtures. A test that takes `rig` or `lab` runs on every back end; `_loops` picks its loops.

`--streamsched-device cuda:0` (or a list, `auto` or `cpu`) runs only those tests, on that device.
"""

import contextlib
import gc
import os
import sys
import time
import zlib
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

import streamsched as ss
from streamsched._backends import GPU_BACKENDS, resolve
from streamsched._runtime import lone_wait, process
from tests import standin
from tests.rig import BACKENDS, CAPABILITIES, Rig, lacks
from tests.support import MISSING, require_module

LOOPS = {"asyncio": "asyncio", "uvloop": ("asyncio", {"use_uvloop": True}), "trio": "trio"}
_CHOSEN = pytest.StashKey()
_MISSED = "streamsched/missed"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--missed", action="store_true", help="run only what the last run skipped for a dependency"
    )
    parser.addoption("--also", action="append", default=[], help="a file to run beside --missed")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """xdist drops a report that reads like an earlier one, so `--missed` would lose its module."""
    report = yield
    if report.skipped:
        report.longrepr = (str(collector.path), *report.longrepr[1:])
    return report


def pytest_terminal_summary(terminalreporter, config):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = {one.nodeid: str(one.longrepr[-1]).partition(MISSING)[2] for one in skipped}
    missed = {nodeid: reason for nodeid, reason in reasons.items() if reason}
    if hasattr(config, "cache") and not config.getoption("--missed"):
        config.cache.set(_MISSED, list(missed))
    if missed:
        terminalreporter.section("skipped for want of a dependency")
        for reason, count in Counter(missed.values()).most_common():
            terminalreporter.line(f"{count:5}  {reason}")
        terminalreporter.line("With those installed, pytest --missed runs just these tests.")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*backends): run only on these; hardware counts as gpu")
    config.addinivalue_line("markers", "not_on(*backends): run on all but these")
    config.addinivalue_line("markers", "needs(*capabilities): of those in tests/rig.py")
    config.addinivalue_line("markers", "one_loop: the event loop makes no difference")
    os.environ["STREAMSCHED_CACHE_DIR"] = str(standin.cache_folder() / "kernels")
    os.environ["TRITON_CACHE_DIR"] = str(standin.cache_folder() / "triton")
    os.environ.pop("STREAMSCHED_DEVICE", None)
    standin.watch_compilers()
    config.stash[_CHOSEN] = _choose(config)


def _choose(config):
    """Return the one back end to test on, as `cpu` or `cuda:0,cuda:1`, or `None` for all."""
    option = config.getoption("--streamsched-device")
    if option in (None, "sim", "simulator"):
        return None
    names = [name.strip() for name in option.split(",")]
    try:
        devices = resolve(option if option == "auto" else names)
    except (ValueError, ss.Error) as error:
        raise pytest.UsageError(f"--streamsched-device {option}: {error}") from None
    if devices[0].backend != "cpu":
        return ",".join(map(str, devices))
    if option == "auto":
        raise pytest.UsageError(
            "--streamsched-device auto: there is no GPU; see streamsched doctor"
        )
    return "cpu"


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    if "backend" in metafunc.fixturenames:
        chosen = metafunc.config.stash[_CHOSEN]
        only = marker("on").args if marker("on") else (*BACKENDS, "gpu")
        excluded = marker("not_on").args if marker("not_on") else ()
        kinds = dict(zip(BACKENDS, BACKENDS, strict=True))
        if chosen:
            kind = chosen.partition(":")[0]
            kinds = {kind if kind in ("cpu", "webgpu") else "gpu": chosen}
        names = [name for kind, name in kinds.items() if kind in only and kind not in excluded]
        metafunc.parametrize("backend", names)


def _loops(item, backend):
    """Waking depends on the loop, and on a back end only if that is stepped, as the simulator is.

    So the slower back ends take one loop for each test, and every pair still occurs.
    """
    if item.get_closest_marker("one_loop"):
        return ["asyncio"]
    if backend not in ("cuda", "hip", "opencl", "webgpu"):
        return LOOPS
    return [list(LOOPS)[zlib.crc32(f"{item.originalname} {backend}".encode()) % len(LOOPS)]]


def _missed(config, items):
    wanted = {*config.cache.get(_MISSED, []), *config.getoption("--also")}
    names = {item: {item.nodeid, item.nodeid.partition("::")[0]} for item in items}
    # CI's list comes from another Python, under which a test might have had another name.
    if os.environ.get("CI") and (lost := wanted.difference(*names.values())):
        raise pytest.UsageError(f"--missed: there is no test named {min(lost)}")
    return [item for item in items if names[item] & wanted]


def pytest_collection_modifyitems(config, items):
    chosen = config.stash[_CHOSEN]
    if config.getoption("--missed"):
        items[:] = _missed(config, items)

    def wanted(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        if params.get("anyio_backend") not in (None, *_loops(item, params.get("backend"))):
            return False
        needs = {need for mark in item.iter_markers("needs") for need in mark.args}
        assert needs <= CAPABILITIES.keys(), f"{item.nodeid} needs what tests/rig.py does not list"
        if needs & lacks(str(params.get("backend"))):
            return False
        if chosen:  # A stand-in cannot share a process with the real driver.
            return params.get("backend") == chosen
        return params.get("backend") in (None, *BACKENDS)

    items[:] = filter(wanted, items)


@pytest.fixture(scope="session", autouse=True)
def _open_contexts(request):
    """Keep a GPU's context between tests, since making one takes longer than most of them."""
    chosen = request.config.stash[_CHOSEN]
    with contextlib.ExitStack() as stack:
        if chosen and chosen != "cpu":
            devices = resolve(chosen.split(","))
            stack.callback(devices[0]._platform.open(devices).close)
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_options():
    """Some tests start a pytest of their own."""
    os.environ.pop("PYTEST_ADDOPTS", None)


_modules_frozen = 0
_kept_for_good = set()


def _closed_with_exports():
    unowned = {engine for engine, owner in process.running.copy().items() if owner is None}
    closed = unowned.difference(lone_wait._engines.values(), _kept_for_good)
    return {engine for engine in closed if engine.backend.devices[0].backend in GPU_BACKENDS}


def _free_earlier_exports():
    """Left to the collector, a free would wait for what a later test holds, and block its calls."""
    deadline = time.monotonic() + 2  # A fault's traceback can keep an export for good.
    while closed := _closed_with_exports():
        gc.collect()
        time.sleep(0.002)
        if time.monotonic() > deadline:
            _kept_for_good.update(closed)


def pytest_runtest_setup():
    global _modules_frozen
    _free_earlier_exports()
    # Many tests collect garbage, which is slow if it walks all of pytest and PyTorch each time.
    if len(sys.modules) > _modules_frozen + 50:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton's bindings would list, at length, what was frozen as leaked.


@pytest.fixture(params=LOOPS)
def anyio_backend(request):
    require_module(request.param)
    return LOOPS[request.param]


@pytest.fixture
def rig(backend):
    rig = Rig(backend)
    yield rig
    rig.finish()


@pytest.fixture
async def lab(anyio_backend, rig):
    async with rig.open() as lab:
        yield lab
    lab.__dict__.clear()  # pytest keeps the fixture, whose pinned flags would count as a leak.


@pytest.fixture
def sched(lab):
    return lab.sched
