"""Fixtures. A test that takes `rig` or `lab` runs on every back end, under every event loop.

`--streamsched-device cuda:0` (or a list) runs those tests on that hardware instead.
"""

import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests import standin
from tests.rig import BACKENDS, Rig

LOOPS = {"asyncio": "asyncio", "uvloop": ("asyncio", {"use_uvloop": True}), "trio": "trio"}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*backends): run only on these; hardware counts as gpu")
    config.addinivalue_line("markers", "not_on(*backends): run on all but these")
    config.addinivalue_line("markers", "one_loop: the event loop makes no difference")
    os.environ["STREAMSCHED_CACHE_DIR"] = str(standin.cache_folder() / "kernels")
    os.environ.pop("STREAMSCHED_DEVICE", None)
    standin.watch_compilers()


def _hardware(config):
    """Return the real GPUs to test on, as `cuda:0,cuda:1`, or `None`."""
    names = (config.getoption("--streamsched-device") or "").split(",")
    if not names[0].startswith(("cuda", "hip")):
        return None
    return ",".join(name if ":" in name else f"{name}:0" for name in names)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    if "backend" in metafunc.fixturenames:
        hardware = _hardware(metafunc.config)
        only = marker("on").args if marker("on") else (*BACKENDS, "gpu")
        excluded = marker("not_on").args if marker("not_on") else ()
        kinds = {"gpu": hardware} if hardware else dict(zip(BACKENDS, BACKENDS, strict=True))
        chosen = [name for kind, name in kinds.items() if kind in only and kind not in excluded]
        metafunc.parametrize("backend", chosen)


def pytest_collection_modifyitems(config, items):
    hardware = _hardware(config)

    def wanted(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        if (
            item.get_closest_marker("one_loop")
            and params.get("anyio_backend", "asyncio") != "asyncio"
        ):
            return False
        if hardware:  # A stand-in cannot share a process with the real driver.
            return params.get("backend") == hardware or bool(item.get_closest_marker("gpu"))
        return True

    items[:] = filter(wanted, items)
    for item in items:
        if item.get_closest_marker("gpu") and not hardware:
            item.add_marker(pytest.mark.skip(reason="needs a GPU, named by --streamsched-device"))


_modules_frozen = 0


def pytest_runtest_setup():
    """Many tests collect garbage, which is slow if it walks all of pytest and PyTorch each time."""
    global _modules_frozen
    if len(sys.modules) > _modules_frozen + 50:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(params=LOOPS)
def anyio_backend(request):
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
