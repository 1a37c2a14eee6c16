"""Tests of PyTorch over the stand-in. They need a process of their own: see test_pytorch.py."""

import copy

import pytest
import torch
from torch import nn

import streamsched as ss
from streamsched.interop import with_torch
from tests import standin
from tests.standin.control import MODES


@pytest.fixture(autouse=True)
def control():
    control = standin.rehearsed()
    control.set(mode="unkind", run_kernels=1)
    yield control
    control.release()
    control.drain()
    control.check()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolve = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2))
        self.places = nn.Embedding(9, 8)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)

    def forward(self, images):
        tokens = self.convolve(images).flatten(2).mT
        return self.attend(tokens + self.places(torch.arange(9, device=images.device)))[:, 0]


def trained(model, images):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        scores = model(images)
        scores[scores > 0].square().mean().backward()
        optimizer.step()
    return {name: tensor.cpu() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
@pytest.mark.parametrize("mode", MODES)
def test_training_gives_the_cpus_weights(control, mode, device):
    control.set(mode=mode)
    torch.manual_seed(0)
    model, images = Network(), torch.randn(4, 3, 8, 8)
    found = trained(copy.deepcopy(model).to(device), images.to(device))
    torch.testing.assert_close(found, trained(model, images))


def test_an_operator_waits_its_turn_and_takes_a_hosts_scalar_by_value(control):
    x, scalar = torch.ones(4, device="cuda"), torch.tensor(2.0)
    seen = torch.zeros(4).pin_memory()
    with control.held(control.LEGACY):
        seen.copy_(x * scalar, non_blocking=True)
        scalar.zero_()
        assert not (torch.cuda.current_stream().query() or seen.any())
    torch.cuda.synchronize()
    assert seen.tolist() == [2] * 4


def test_pinned_memory_is_not_reused_under_its_copy(control):
    for _ in [torch.empty(4, pin_memory=True) for _ in range(4)]:  # Pinning waits for the device.
        pass
    with control.held(control.LEGACY):
        moved = [torch.full((4,), n).pin_memory().cuda(non_blocking=True) for n in (1.0, 2.0)]
    assert torch.cat(moved).tolist() == [1] * 4 + [2] * 4


def test_tensors_cross_between_devices_but_do_not_mix():
    first = torch.arange(6, device="cuda:0").reshape(2, 3)
    second = first.T.to("cuda:1", torch.float16)
    assert (second.device.index, second.tolist()) == (1, [[0, 3], [1, 4], [2, 5]])
    for other in second.T, first.cpu():
        with pytest.raises(RuntimeError, match="same device"):
            first + other


def test_random_numbers_come_from_the_devices_generator():
    def draw():
        torch.manual_seed(1)
        noise = [nn.functional.dropout(torch.rand(64, device="cuda")).tolist() for _ in range(2)]
        return noise, torch.rand(1)

    (noise, hosts), again = draw(), draw()
    assert noise[0] != noise[1] and noise == again[0]
    assert hosts == torch.rand(1, generator=torch.Generator().manual_seed(1))


def test_a_graph_runs_at_each_replay_and_not_at_its_capture():
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
    graph.replay()
    graph.replay()
    assert x.tolist() == [2, 2]


def test_in_timed_mode_operators_take_their_time_and_streams_overlap(control):
    x = torch.ones(2, 2, device="cuda")
    control.set(mode="timed")
    control.time_kernel("aten::mm", 1000)
    start, *ends = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    start.record()
    for count, end in enumerate(ends, 1):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(count):
                x @ x
            end.record()
    assert not ends[0].query()
    control.skip(3000)
    control.time_kernel("aten::mm", 0)
    assert [round(start.elapsed_time(end) / 1e6) for end in ends] == [1, 2]


def by_hand(batches, side, missing):
    """The prefetcher that users write, perhaps with one of its two calls left out."""
    for batch in batches:
        with torch.cuda.stream(side):
            batch = batch.cuda(non_blocking=True)
        if missing != "wait_stream":
            torch.cuda.current_stream().wait_stream(side)
        if missing != "record_stream":
            batch.record_stream(torch.cuda.current_stream())
        yield batch


@pytest.fixture
def batches():
    return [torch.full((256,), number).pin_memory() for number in range(1, 21)]


def count_wrong(maxima):
    return sum(int(found) != number for number, found in enumerate(maxima, 1))


@pytest.mark.parametrize("missing", [None, "record_stream"])
def test_without_record_stream_a_later_batch_overwrites_one_in_use(control, batches, missing):
    side = torch.cuda.Stream()
    with control.held(control.LEGACY):
        maxima = [batch.max() for batch in by_hand(batches, side, missing)]
        side.synchronize()
    assert count_wrong(maxima) == (18 if missing else 0)
    race = "race: device: a copy writes memory that aten::max, queued earlier on another stream, "
    assert set(control.take_breaches()) == ({race + "has yet to read"} if missing else set())


@pytest.mark.parametrize("missing", [None, "wait_stream"])
def test_without_wait_stream_a_step_overtakes_its_upload(control, batches, missing):
    side = torch.cuda.Stream()
    with control.held(side.cuda_stream):
        maxima = [batch.max() for batch in by_hand(batches, side, missing)]
        if missing:
            torch.cuda.current_stream().synchronize()
    assert count_wrong(maxima) == (20 if missing else 0)
    race = "race: device: aten::max reads memory that a copy, queued earlier on another stream, "
    assert set(control.take_breaches()) == ({race + "has yet to write"} if missing else set())


@pytest.mark.parametrize("device", [0, 1])
def test_our_prefetcher_needs_neither(control, batches, device):
    feed = iter(ss.prefetch(batches, f"cuda:{device}"))
    maxima = [next(feed).max()]  # Opening pins memory, which waits for the device.
    with control.held(control.LEGACY, device):
        maxima += [next(feed).max() for _ in batches[1:]]
    assert (count_wrong(maxima), maxima[-1].device.index, list(feed)) == (0, device, [])


def test_a_function_runs_on_the_device_of_its_task():
    double = with_torch(lambda x: {"twice": 2 * x, "on": torch.cuda.current_device()})
    with ss.Scheduler(["cuda:0", "cuda:1"]) as sched:
        for device in sched.devices:
            with sched.on(device):
                task = sched.run_on_stream(double, sched.to_device(torch.ones(2).pin_memory()))
                found = ss.block(sched.to_host(task))
            assert (found["twice"].tolist(), found["on"]) == ([2, 2], device.index)


@pytest.mark.parametrize("way", ["from_dlpack", "as_tensor", "wrap"])
def test_tasks_and_a_busy_side_stream_keep_their_order_on_shared_memory(control, way):
    side, other = torch.cuda.Stream(), torch.cuda.Stream()
    with ss.Scheduler("cuda:0") as sched, torch.cuda.stream(side):
        if way == "wrap":
            x = sched.wrap(tensor := torch.empty(4, device="cuda"))
        else:
            x = sched.empty(4, "float32")
        with control.held(other.cuda_stream):
            first = sched.fill(x, 1, after=sched.record(other))
            if way == "wrap":
                ss.block(first.handoff(side))
            else:
                tensor = (
                    torch.from_dlpack(x)
                    if way == "from_dlpack"
                    else torch.as_tensor(x, device="cuda")
                )
            assert not side.query()
        with control.held(side.cuda_stream):
            total = tensor.sum()
            second = sched.fill(x, 2)
            assert "another library's" in second.explain()
        assert (float(total), ss.block(sched.to_host(x))[0]) == (4, 2)


@pytest.mark.parametrize("take", [torch.from_dlpack, torch.as_tensor])
def test_a_reversed_slice_is_refused(take):
    with ss.Scheduler("cuda:0") as sched, pytest.raises((BufferError, TypeError, RuntimeError)):
        take(sched.zeros(4, "float32")[::-1])
