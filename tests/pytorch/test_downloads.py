"""`to_host` of tensors, and of what a function returns."""

import collections
import threading

import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import with_cupy, with_torch

from .support import MARKS, keep_busy, side_stream, torch

pytestmark = MARKS

#: Copied on the function's stream, through a staging slot, and in chunks.
SIZES = 4, 1 << 16, 3 << 20


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_a_buffer_that_each_call_refills_gives_each_its_own_values(device, place, size, check):
    out = torch.zeros(size, device=place)
    forward = with_torch(lambda x: {"out": out.copy_(x), "x": x, "odd": out[1::2]})
    with ss.Scheduler(device, check=check) as sched:
        inputs = [sched.to_device(np.float32([at])) for at in range(6)]
        tasks = [sched.to_host(sched.run_on_stream(forward, ss.read(x))) for x in inputs]
        for at, task in enumerate(tasks):
            assert [np.unique(one).tolist() for one in ss.block(task).values()] == [[at]] * 3


@pytest.mark.on("cpu")
def test_so_does_the_numpy_buffer_that_stands_in_for_cupys(sched, gate):
    out = np.zeros(1)
    forward = with_cupy(lambda at: np.add(0, at, out=out))
    tasks = [sched.to_host(sched.run_on_stream(forward, at, after=gate.task)) for at in range(3)]
    gate.set()
    assert [ss.block(task).item() for task in tasks] == [0, 1, 2]


@pytest.mark.on("gpu")
@pytest.mark.parametrize("size", SIZES[:2])
def test_the_copies_are_issued_while_the_device_is_still_at_work(sched, place, backend, size):
    from tests.qualify.checks.beside import edges

    forward = with_torch(lambda: torch.ones(size, device=place))
    ss.block(sched.to_host(sched.run_on_stream(forward)))  # A first launch waits for the device.
    driver, stream = edges.driver_of(backend), torch.cuda.current_stream()
    with driver.held(stream.cuda_stream):
        task = sched.run_on_stream(forward)
        before, result = sched.statistics().event_records, sched.to_host(task)
        ss.block(task.handoff(torch.cuda.Stream()))
        assert sched.statistics().event_records - before == (1 if size == 4 else 2)
        assert not task.done()
    assert ss.block(result).sum() == size


@pytest.mark.parametrize("size", SIZES)
def test_tensors_have_their_values_at_the_call(sched, place, size):
    weights = {f"w{at}": torch.zeros(size, device=place) for at in range(3)}
    saved = []
    for _ in range(3):
        keep_busy(place)
        saved.append(sched.to_host(weights))
        for weight in weights.values():
            weight.add_(1)
    for step, task in enumerate(saved):
        assert {float(one.max()) for one in ss.block(task).values()} == {step}


def test_a_call_on_another_stream_waits_for_their_snapshot(sched, place):
    weight = torch.zeros(4, device=place)
    with side_stream(place):
        keep_busy(place)
        saved = sched.to_host(weight)
    ss.block(sched.run_on_stream(with_torch(lambda: weight.add_(1))))
    assert not ss.block(saved).any()


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_a_checkpoint_between_queued_steps_has_the_weights_of_that_moment(
    device, place, size, check
):
    weights, go = [torch.zeros(size, device=place), torch.zeros(1)], threading.Event()
    step = with_torch(lambda: go.wait() and [weight.add_(1) for weight in weights] and None)
    with ss.Scheduler(device, check=check) as sched:
        ours, saved = sched.zeros(size, "float32"), []
        for at in range(1, 4):
            sched.run_on_stream(step)
            sched.fill(ours, at)
            saved.append(sched.to_host([*weights, ours], as_tensors=True))
        go.set()
        for at, task in enumerate(saved, 1):
            assert [one.unique().tolist() for one in ss.block(task)] == [[at]] * 3


def test_a_download_that_waits_its_turn_fails_if_the_caller_changes_the_tensor(sched, place, gate):
    weight = torch.zeros(1, device=place)
    sched.run_on_stream(with_torch(int), after=gate.task)
    saved = sched.to_host({"w": weight})
    weight.add_(1)
    gate.set()
    with pytest.raises(ss.HazardError, match=r'batch\["w"\]'):
        ss.block(saved)


@pytest.mark.on("gpu")
def test_with_no_room_for_a_snapshot_the_stream_waits(sched, place, monkeypatch):
    def refuse(*args, **kwargs):
        raise torch.cuda.OutOfMemoryError

    weight = torch.arange(6.0, device=place).reshape(2, 3).T.bfloat16()
    monkeypatch.setattr(torch.Tensor, "clone", refuse)
    saved = sched.to_host(weight, as_tensors=True)
    weight.zero_()
    assert ss.block(saved).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("of_a_task", [False, True])
def test_as_tensors_gives_any_dtype_and_keeps_the_container(sched, place, gate, of_a_task):
    names = "bfloat16", "float8_e5m2", "bool", "complex64", "complex128", "int64"
    given = collections.OrderedDict(
        (name, torch.arange(6).reshape(2, 3).to(getattr(torch, name)).to(place).T) for name in names
    )
    given.update(lazy=given["complex64"].mul(1j).conj(), none=torch.empty(0, 2, device=place))
    given._metadata = "kept"
    source = sched.run_on_host(lambda: given, after=gate.task) if of_a_task else given
    task = sched.to_host(source, as_tensors=True)
    gate.set()
    found = ss.block(task)
    assert found._metadata == "kept"
    for name, tensor in given.items():
        assert (found[name].dtype, found[name].is_cpu) == (tensor.dtype, True)
        assert found[name].tolist() == tensor.cpu().resolve_conj().tolist()


def test_what_cannot_be_downloaded_fails_the_download_alone(sched, gate):
    sparse = {"edges": torch.eye(2).to_sparse()}
    task = sched.run_on_stream(with_torch(lambda: sparse), after=gate.task)
    result = sched.to_host(task, as_tensors=True)
    gate.set()
    with pytest.raises(TypeError, match=r'the result\["edges"\] is not dense'):
        ss.block(result)
    assert ss.block(task) is sparse
    with pytest.raises(TypeError, match="which PyTorch lacks"):
        sched.to_host(sched.empty(1, "S3"), as_tensors=True)


@pytest.mark.parametrize("size", SIZES)
def test_a_download_can_be_withdrawn_and_fails_with_its_function(sched, place, gate, size):
    task = sched.run_on_stream(with_torch(lambda: torch.ones(size, device=place)), after=gate.task)
    withdrawn, kept = sched.to_host(task), sched.to_host(sched.to_host(task))
    doomed = sched.to_host(sched.run_on_stream(with_torch(lambda: 1 / 0)))
    assert withdrawn.cancel()
    gate.set()
    assert ss.block(kept).sum() == size
    with pytest.raises(ss.DependencyError, match="ZeroDivisionError"):
        ss.block(doomed)
