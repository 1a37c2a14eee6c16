"""Real PyTorch through each call, on the CPU device."""

import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import with_torch
from tests.support import require_module

torch = require_module("torch")


@pytest.fixture
def sched():
    with ss.Scheduler(torch.device("cpu")) as sched:
        yield sched


def test_its_dtypes_devices_and_tensors_are_taken(sched):
    with sched.on(torch.device("cpu")):
        x = sched.zeros((2, 3), torch.bfloat16)
    assert x.dtype == sched.empty(1, "bfloat16").dtype == x.view(torch.bfloat16).dtype
    source, target = torch.arange(6.0).reshape(3, 2).bfloat16().T, torch.empty(2, 3).bfloat16()
    sched.copy(x, source)
    ss.block(sched.copy(target, x))
    assert torch.equal(target, source)
    lazy = torch.tensor([1 + 2j], requires_grad=True).conj()
    assert ss.block(sched.to_host(sched.to_device(lazy))).tolist() == [1 - 2j]
    with pytest.raises(ValueError, match="sign in a flag"):
        sched.fill(lazy, 0)


def test_a_cpu_tensor_among_a_functions_arguments_is_tracked(sched):
    tensor, go = torch.zeros(4), threading.Event()
    sched.fill(tensor[2:], 3, after=sched.run_on_host(go.wait))
    total = sched.run_on_host(lambda batch: float(batch["t"].sum()), {"t": tensor})
    go.set()
    assert ss.block(total) == 6


def test_a_method_takes_and_returns_containers(sched):
    class Service:
        bias = 1

        @with_torch
        def forward(self, batch, *, scale, extra):
            return {"logits": [(batch["x"] * scale + extra + self.bias).T], "id": batch["id"]}

    batch = sched.to_device({"x": torch.ones(1, 2), "id": "a"})
    keywords = {"scale": 2, "extra": sched.to_device(torch.tensor([0.0, 1.0]))}
    task = sched.run_on_stream(Service().forward, ss.read(batch), kwargs=keywords)
    found = ss.block(sched.to_host(task))
    assert (type(found["logits"][0]), found["id"]) == (np.ndarray, "a")
    assert found["logits"][0].tolist() == [[3], [4]]


@pytest.mark.anyio
@pytest.mark.one_loop
async def test_a_deep_pipeline_runs_a_model_over_a_data_loader():
    rows = [{"x": torch.full((2,), float(number))} for number in range(6)]
    forward = with_torch(lambda batch: {"sum": batch["x"].sum(1)})
    async with ss.Scheduler("cpu") as sched:
        loader = torch.utils.data.DataLoader(rows, batch_size=3)
        step = lambda batch: sched.run_on_stream(forward, batch)  # noqa: E731
        async with sched.pipeline(step, loader, deep=True) as results:
            assert [one["sum"].tolist() async for one in results] == [[0, 2, 4], [6, 8, 10]]


def test_prefetched_tensors_equal_the_sources_and_are_copies():
    batch = {
        "image": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "narrow": torch.randn(3).bfloat16(),
        "mask": torch.tensor([True, False]),
        "scalar": torch.tensor(3),
        "none": torch.empty(0, 2),
        "strided": torch.arange(12).reshape(3, 4)[:, ::2],
        "weight": torch.ones(2, requires_grad=True),
    }
    feed = ss.prefetch([batch], "cpu")
    assert len(feed) == 1
    (moved,) = feed
    for key, tensor in batch.items():
        assert torch.equal(moved[key], tensor), key
        assert moved[key].dtype == tensor.dtype
        assert not tensor.numel() or moved[key].data_ptr() != tensor.data_ptr()
    assert moved["image"].is_contiguous(memory_format=torch.channels_last)
    assert moved["weight"].requires_grad


def test_a_reversed_slice_is_refused_to_pytorch_alone():
    with ss.Scheduler("cpu") as sched:
        x = sched.to_device(np.arange(3))
        ss.block(sched.join())
        assert np.from_dlpack(x[::-1]).tolist() == [2, 1, 0]
        with pytest.raises(BufferError, match="reversed slice"):
            torch.from_dlpack(x[::-1])
