import pytest

from . import install
from .raw import RawStandIn


def _raw(vendor):
    control = install(vendor)
    control.reset()
    raw = RawStandIn(control)
    yield raw
    unexpected = control.breaches()
    raw.close()
    assert unexpected == []


@pytest.fixture(params=["cuda", "hip"])
def raw(request):
    yield from _raw(request.param)


@pytest.fixture
def raw_cuda():
    yield from _raw("cuda")


@pytest.fixture
def raw_hip():
    yield from _raw("hip")
