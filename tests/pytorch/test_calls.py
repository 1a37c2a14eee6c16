"""The order, the stream, the modes and the arguments of `with_torch`."""

import functools
import threading
import time
import weakref

import anyio
import numpy as np
import pytest

import streamsched as ss
from streamsched.interop import torch_device, with_torch
from tests.rig import until

from .support import MARKS, keep_busy, side_stream, torch

pytestmark = MARKS


def download(sched, task):
    return ss.block(sched.to_host(task)).tolist()


class Counter(torch.nn.Module):
    def forward(self, x):
        self.step = 0
        for _ in range(5):
            time.sleep(0.001)
            x = x + self.step
            self.step += 1
        return x


@pytest.mark.parametrize("check", [False, True])
def test_a_model_with_state_gives_each_request_its_own_values(device, check):
    forward = with_torch(Counter())
    with ss.Scheduler(device, check=check) as sched:
        inputs = [sched.to_device(torch.tensor(float(at))) for at in range(6)]
        tasks = [sched.to_host(sched.run_on_stream(forward, ss.read(x))) for x in inputs]
        assert [ss.block(task).item() for task in tasks] == [10, 11, 12, 13, 14, 15]


def test_calls_keep_one_thread_and_their_order_whatever_their_arguments(sched, gate):
    seen = []
    note = with_torch(lambda at: seen.append((at, threading.get_ident())))
    first = sched.run_on_stream(note, 0, after=gate.task, name="first")
    with sched.on(sched.streams[1]):
        sched.run_on_stream(note, 1)
    last = sched.run_on_stream(note, 2)
    assert "an earlier call of with_torch" in last.explain() and "'gate'" in last.explain()
    ss.block(sched.fill(sched.empty(1, "int32"), 0))  # Other tasks pass.
    assert not (seen or first.done())
    gate.set()
    ss.block(last)
    assert [at for at, _ in seen] == [0, 1, 2] and len({thread for _, thread in seen}) == 1


def test_a_call_that_fails_or_is_withdrawn_leaves_the_later_ones_to_run(sched, gate):
    failing = sched.run_on_stream(with_torch(lambda: 1 / 0), after=gate.task)
    withdrawn = sched.run_on_stream(with_torch(pytest.fail))
    last = sched.run_on_stream(with_torch(lambda: 3))
    assert withdrawn.cancel()
    gate.set()
    assert ss.block(last) == 3 and isinstance(failing.exception(), ZeroDivisionError)


@pytest.mark.anyio
@pytest.mark.one_loop
@pytest.mark.parametrize("own", [False, True])
async def test_a_high_request_passes_170_low_ones_of_other_callers_only(sched, own):
    seen, started, go = [], threading.Event(), threading.Event()

    @with_torch
    def forward(x, tag):
        started.set()
        go.wait()
        seen.append(tag)
        return x * 2

    def request(tag, level):
        with sched.priority(level):
            return sched.to_host(sched.run_on_stream(forward, sched.to_device(np.ones(1)), tag))

    async def background():
        for at in range(171):
            request(at, "low")

    if own:
        await background()
    else:
        async with anyio.create_task_group() as group:
            group.start_soon(background)
    await anyio.to_thread.run_sync(started.wait)
    urgent = request("high", "high")
    while not own and "is ready" not in urgent.explain():  # Its upload has yet to end.
        await anyio.sleep(0.001)
    go.set()
    assert await urgent == 2
    await sched.join()
    assert seen.index("high") == (171 if own else 1)
    assert [tag for tag in seen if tag != "high"] == list(range(171))


def test_independent_calls_overlap(sched):
    meeting = threading.Barrier(2, timeout=20)
    meet = with_torch(meeting.wait, independent=True)
    assert {*map(ss.block, [sched.run_on_stream(meet) for _ in range(2)])} == {0, 1}


def test_a_replay_keeps_the_order_and_the_modes_of_its_capture(sched, gate):
    seen = []
    note = with_torch(lambda tag: seen.append((tag, torch.is_grad_enabled())))
    with sched.capture() as graph, torch.no_grad():
        sched.run_on_stream(note, "a")
        sched.run_on_stream(note, "b")
    sched.run_on_stream(note, "before", after=gate.task)
    sched.replay(graph)
    last = sched.run_on_stream(note, "after")
    gate.set()
    ss.block(last)
    assert seen == [("before", True), ("a", False), ("b", False), ("after", True)]


def test_an_adapter_is_found_through_wrappers_or_else_raises(sched):
    add = with_torch(lambda a, b: a + b)

    class Service:
        __call__ = method = with_torch(lambda self, a, b: a + b)

    @functools.wraps(add)
    def logged(*args):
        return add(*args)

    for fn in Service(), Service().method, logged, functools.partial(logged):
        assert ss.block(sched.run_on_stream(fn, 1, 2)) == 3
    assert ss.block(sched.run_on_stream(functools.partial(add, 1), 2)) == 3
    with pytest.raises(RuntimeError, match="its order is lost"):
        ss.block(sched.run_on_stream(lambda stream: add(stream, 1, 2)))
    free = with_torch(lambda a: a, independent=True)
    assert ss.block(sched.run_on_stream(lambda stream: free(stream, 1))) == 1


def test_a_task_has_the_name_of_its_model(sched, place):
    model = torch.nn.Linear(1, 1).to(place)
    for fn in model, torch.no_grad()(model), functools.partial(model):
        assert sched.run_on_stream(with_torch(fn), sched.zeros(1, "float32")).name == "Linear"
    with pytest.raises(TypeError, match=r"sched\.current_device"):
        torch_device(sched)


@pytest.mark.parametrize("independent", [False, True])
def test_modes_are_the_submitters_and_a_functions_own_end_with_it(sched, place, independent):
    def modes():
        kind = place.type
        cast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), cast

    def spoil():
        torch.set_grad_enabled(False)
        torch.set_autocast_enabled(place.type, True)

    ask, spoil = (with_torch(fn, independent=independent) for fn in (modes, spoil))
    contexts = torch.no_grad(), torch.inference_mode(), torch.autocast(place.type, torch.float16)
    with sched.on(sched.streams[0]):
        for context in (*contexts, torch.enable_grad()):
            with context:
                sched.run_on_stream(spoil)
                expected, task = modes(), sched.run_on_stream(ask)
            assert ss.block(task) == expected
        sched.run_on_stream(spoil)
        assert ss.block(sched.run_on_stream(lambda stream: modes())) == (True, False, False)


@pytest.mark.parametrize("independent", [False, True])
def test_a_call_follows_the_callers_stream(sched, place, independent):
    weight = torch.zeros(4, device=place)
    forward = with_torch(lambda: weight + 0, independent=independent)
    for step in range(1, 5):
        with side_stream(place):
            keep_busy(place)
            weight.add_(1)
            assert download(sched, sched.run_on_stream(forward)) == [step] * 4


def test_calls_from_two_streams_keep_their_order_on_the_device(sched, place):
    state = torch.ones(1, device=place)

    @with_torch
    def step(factor):
        keep_busy(place)
        return state.mul_(factor).add_(1)

    for factor in 2, 3, 4:
        with side_stream(place):
            last = sched.run_on_stream(step, factor)
    assert download(sched, last) == [41]


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("result", [lambda x: x + 0, lambda x: x], ids=["new", "argument"])
def test_a_result_is_safe_to_use_and_drop_on_a_busy_stream(sched, place, result, independent):
    forward, sums = with_torch(result, independent=independent), []
    for at in range(12):
        y = ss.block(sched.run_on_stream(forward, sched.to_device(torch.full((256,), at))))
        keep_busy(place)
        sums.append(y.sum())
        del y
    assert torch.stack(sums).tolist() == [256 * at for at in range(12)]


@pytest.mark.parametrize("call", ["ordered", "independent", "host"])
def test_a_tensor_in_a_container_follows_its_producer_and_our_tasks(sched, place, call):
    def total(batch):
        return batch["x"].sum().item()

    with side_stream(place):
        x = torch.zeros(4, device=place)
        keep_busy(place)
        x.add_(1)
        if call == "host":
            task = sched.run_on_host(total, ss.read({"x": x}))
        else:
            forward = with_torch(total, independent=call == "independent")
            task = sched.run_on_stream(forward, ss.read({"x": x}))
        assert ss.block(sched.fill(sched.wrap(x), 9)) is None and task.done()
    assert task.result() == 4


@pytest.mark.parametrize("independent", [False, True])
def test_the_caller_may_not_change_a_tensor_that_it_has_lent_but_tasks_may(
    sched, place, gate, independent
):
    x, y = torch.zeros(4, device=place), torch.zeros(4, device=place)
    bump = with_torch(lambda t: t[:2].add_(1).sum().item(), independent=independent)
    bumps = [sched.run_on_stream(bump, x, after=gate.task) for _ in range(3)]
    spoiled = sched.run_on_stream(with_torch(len), {"y": ss.read(y)}, after=gate.task)
    y[3] = 1
    gate.set()
    assert list(map(ss.block, bumps)) == [2, 4, 6]
    with pytest.raises(ss.HazardError, match=r'argument 1\["y"\].* was changed'):
        ss.block(spoiled)


@pytest.mark.on("gpu")
def test_a_tensor_of_another_device_is_refused(place):
    with ss.Scheduler("cpu") as sched:
        for call in sched.wrap, sched.to_host, functools.partial(sched.run_on_host, len):
            with pytest.raises(ValueError, match="not on this scheduler's cpu:0"):
                call([torch.zeros(1, device=place)] if call != sched.wrap else torch.ones(1).cuda())


@pytest.mark.parametrize("held", [False, True])
def test_a_task_as_an_argument_is_its_result(sched, gate, held):
    if not held:
        gate.set()
    x = sched.zeros(2, "float32")
    hidden = sched.run_on_stream(with_torch(lambda x: {"h": x + 1}), x, after=gate.task)
    if not held:
        ss.block(hidden)
    twice = sched.run_on_stream(with_torch(lambda b: b["in"]["h"] * 2), ss.read({"in": hidden}))
    listed = sched.run_on_host(lambda *, of: of[0].tolist(), kwargs={"of": [sched.to_host(twice)]})
    again = sched.run_on_stream(with_torch(lambda host: host.sum()), sched.to_host(twice))
    gate.set()
    assert (ss.block(listed), ss.block(again)) == ([2, 2], 4)


def test_a_result_that_is_a_view_keeps_its_array_from_later_writers(sched, gate):
    x = sched.to_device(np.float32([1, 2]))
    view = sched.run_on_stream(with_torch(lambda x: x[1:]), ss.read(x))
    taken = sched.run_on_stream(with_torch(lambda v: v + 0), ss.read(view), after=gate.task)
    fill = sched.fill(x, 0)
    ss.block(view)
    assert not fill.done()
    gate.set()
    assert download(sched, taken) == [2]


def test_the_takers_of_a_result_that_change_it_go_in_order(sched, place, gate):
    made = sched.run_on_stream(with_torch(lambda: torch.ones(1, device=place)))
    for factor, after in (2, gate.task), (3, None):
        step = with_torch(lambda t, by: t.mul_(by).add_(1), independent=True)
        sched.run_on_stream(step, made, factor, after=after)
    found = sched.to_host(made)
    gate.set()
    assert ss.block(found).tolist() == [10]


def test_a_task_that_gives_no_result_fails_its_taker_or_is_refused(sched):
    failed = sched.run_on_host(lambda: 1 / 0)
    with pytest.raises(ss.DependencyError):
        ss.block(sched.run_on_host(print, [failed]))
    with ss.Scheduler("cpu") as other, pytest.raises(ValueError, match="another scheduler's"):
        other.run_on_host(print, failed)
    with sched.capture(), pytest.raises(ValueError, match="a graph passes no results"):
        sched.run_on_host(print, sched.run_on_host(int))


@pytest.mark.parametrize("thing", [object(), {}, []], ids=type)
def test_any_object_in_uses_stands_for_itself(sched, gate, thing):
    readers = [sched.run_on_host(int, uses=[ss.read(thing)], after=on) for on in (gate.task, None)]
    writer = sched.run_on_host(lambda: 1 / 0, uses=[thing])
    last = sched.run_on_host(int, uses=[ss.read(thing)])
    ss.block(readers[1])
    assert "which uses the same object" in last.explain() and not writer.done()
    gate.set()
    assert ss.block(last) == 0 and isinstance(writer.exception(), ZeroDivisionError)


def test_a_long_chain_of_tasks_keeps_few_of_its_arrays(sched, gate):
    add, alive = with_torch(lambda total, x: total + int(x[0])), weakref.WeakSet()

    class Host(np.ndarray):
        __hash__ = object.__hash__

    total = sched.run_on_host(int, after=gate.task)
    for _ in range(300):
        alive.add(host := np.ones(1).view(Host))
        before, total = total, sched.run_on_stream(add, total, ss.read(host))
    last = sched.run_on_stream(
        add, total, [0], after=sched.run_on_host((end := threading.Event()).wait)
    )
    gate.set()
    try:
        assert ss.block(total) == 300 and before.done()
        anyio.run(until, lambda: len(alive) <= 65)
    finally:
        end.set()
    assert ss.block(last) == 300
