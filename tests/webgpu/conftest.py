"""These tests use the back end as a user does, with none of the rig's changes."""

import pytest

import streamsched as ss
from streamsched._backends import resolve
from tests import webgpu


@pytest.fixture
def device(backend):
    return webgpu.device() if backend == "webgpu" else resolve(backend.split(","))[0]


@pytest.fixture
async def sched(anyio_backend, device):
    async with ss.Scheduler(device) as sched:
        yield sched
