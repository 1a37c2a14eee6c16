import threading

import pytest

import streamsched as ss
from streamsched.interop import torch_device
from tests.qualify.checks.beside import edges


@pytest.fixture
def device(backend):
    if backend != "cpu":
        if not (torch := edges.framework("torch")).cuda.is_available():
            pytest.skip("needs a GPU build of PyTorch")
        torch.cuda.set_device(edges.driver_of(backend).devices[0])
    return backend.split(",")[0]


@pytest.fixture
def sched(device):
    with ss.Scheduler(device) as sched:
        yield sched


@pytest.fixture
def place(sched):
    """The scheduler's device, for PyTorch."""
    return torch_device(sched.current_device)


@pytest.fixture
def gate(sched):
    """An event that holds `gate.task` until it is set."""
    event = threading.Event()
    event.task = sched.run_on_host(event.wait, name="gate")
    yield event
    event.set()
