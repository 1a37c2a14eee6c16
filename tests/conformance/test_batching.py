"""`sched.batched`: each request gets its own row or its own error, whatever else happens."""

import collections
import dataclasses
import threading

import anyio
import numpy as np
import pytest

import streamsched as ss
from tests.properties import batching
from tests.rig import until

pytestmark = pytest.mark.anyio


def row(value, length=2):
    return np.full(length, value, "int32")


@pytest.fixture
def sizes():
    return []


@pytest.fixture
def step(lab, sizes):
    def step(x):
        sizes.append(len(x))
        lab.add(x, 100)
        return x

    return step


@pytest.fixture
def held(lab, sched, step):
    """Return a batcher of depth 1, whose first batch is in flight until the gate opens."""

    async def make(inner=step, **options):
        gate, first = lab.gate(), []

        def hold(x):
            if not first:
                first.append(gate.hold(sched.zeros(1, "int32")))
            return inner(x)

        predict = sched.batched(hold, depth=1, **options)
        task = predict(row(0))
        await until(lambda: "is in a batch, which waits" in task.explain())
        return predict, gate

    return make


async def test_a_burst_makes_full_batches_and_a_lone_request_waits_for_nothing(sched, step, sizes):
    predict, buffer = sched.batched(step, max_size=4), row(0)
    tasks = [predict(np.add(0, at, out=buffer)) for at in range(10)]
    results = [await task for task in tasks]
    assert [one.tolist() for one in results] == [[100 + at] * 2 for at in range(10)]
    assert all(one.base is None for one in results)
    assert (await predict(row(1)))[0] == 101 and sizes == [4, 4, 2, 1]


@pytest.mark.one_loop
async def test_threads_with_no_loop_share_it(sched, step):
    predict = sched.batched(step)

    def client(first):
        for at in range(first, first + 20):
            assert ss.block(predict(row(at))).tolist() == [100 + at] * 2

    async with anyio.create_task_group() as group:
        for first in range(0, 80, 20):
            group.start_soon(anyio.to_thread.run_sync, client, first)


@pytest.mark.on("cpu")
async def test_containers_numbers_and_text_are_stacked_and_split(sched):
    Pair = collections.namedtuple("Pair", "ids weight")
    Note = dataclasses.make_dataclass("Note", ["text"], frozen=True)
    seen = []
    predict = sched.batched(lambda batch: seen.append(batch) or {**batch, "model": "a"})
    requests = [{"pair": Pair([at, 1], 0.5 * at), "note": Note(f"n{at}")} for at in range(3)]
    for at, task in enumerate(list(map(predict, requests))):
        found = await task
        assert (found["pair"].ids.tolist(), found["pair"].weight) == ([at, 1], 0.5 * at)
        assert (found["note"], found["model"]) == (Note(f"n{at}"), "a")
    assert (seen[0]["pair"].ids.shape, seen[0]["note"].text) == ((3, 2), ["n0", "n1", "n2"])


@pytest.mark.one_loop
async def test_large_rows_are_gathered_in_the_background(sched):
    predict = sched.batched(lambda x: x[:, -1])
    assert [await task for task in [predict(row(at, 1 << 17)) for at in range(3)]] == [0, 1, 2]


@pytest.mark.on("cpu", "sim")
async def test_shapes_keys_and_sizes_divide_batches_and_the_keys_take_turns(held, sizes):
    predict, gate = await held(max_size=6, key=lambda x: x[0] < 0, size=len)
    tasks = [predict(x) for x in [*[row(1)] * 7, row(1, 6), row(-1), row(-1)]]
    assert "waits for a batch; 1 of depth=1" in tasks[0].explain()
    gate.open()
    assert [(await task)[0] for task in tasks] == [101] * 8 + [99] * 2
    assert sizes == [1, 3, 1, 2, 3, 1]


@pytest.mark.on("cpu", "sim")
async def test_high_requests_go_first_and_low_ones_do_not_starve(sched, held):
    order = []
    predict, gate = await held(lambda x: order.append(x.shape[1]) or x, max_size=1)
    for level, length, count in ("low", 3, 2), ("high", 4, 20):
        with sched.priority(level):
            for _ in range(count):
                predict(row(0, length))
    gate.open()
    await sched.join()
    assert order[1:] == [4] * 16 + [3] + [4] * 4 + [3]


@pytest.mark.on("cpu", "sim")
async def test_a_request_that_is_given_up_is_left_out(sched, held, sizes):
    predict, gate = await held()
    kept, cancelled, timed_out = predict(row(1)), predict(row(2)), predict(row(3))
    assert cancelled.cancel()
    with anyio.move_on_after(0.001):
        await timed_out
    with pytest.raises(KeyError), sched.group():
        grouped = predict(row(4))
        raise KeyError
    gate.open()
    assert (await kept)[0] == 101 and sizes == [1, 1]
    for task in cancelled, timed_out, grouped:
        assert isinstance(task.exception(), ss.TaskCancelledError)


@pytest.mark.on("cpu")
async def test_a_request_that_cannot_be_read_fails_alone(lab, sched, step):
    predict = sched.batched(step, max_size=4, size=len, key=lambda x: x if len(x) == 3 else None)
    endless, unwritten, gate = {}, row(0), lab.gate()
    endless["self"] = endless
    sched.fill(unwritten, 1, after=gate.hold(await lab.ints()))
    bad = {
        "ragged": [[1], [1, 2]],
        "past max_size=4": row(0, 5),
        "unhashable": [1, 2, 3],
        "not this Array": {"x": sched.empty(1, "int32")},
        "lose its mask": np.ma.ones(1),
        "nested past": endless,
        "has no len": 3,
        "an unfinished task writes": unwritten,
    }
    good, *tasks = map(predict, [row(1), *bad.values()])
    gate.open()
    for words, task in zip(bad, tasks, strict=True):
        with pytest.raises((TypeError, ValueError), match=words):
            await task
    assert (await good)[0] == 101


@pytest.mark.on("cpu", "sim", "cuda")
@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("where", ["collate", "task"])
async def test_a_batchs_error_is_each_requests_or_with_isolate_the_guilty_ones(
    sched, where, isolate
):
    def vet(x):
        if (x == 13).any():
            raise KeyError(13)
        return x

    collate = (lambda rows: vet(np.stack(rows))) if where == "collate" else None
    predict = sched.batched(
        lambda x: sched.run_on_host(vet, sched.to_host(x)), collate=collate, isolate=isolate
    )
    tasks = [predict(row(at)) for at in range(32)]
    await anyio.lowlevel.checkpoint()
    errors = {}
    for at, task in enumerate(tasks):
        try:
            assert (await task)[0] == at
        except KeyError as error:
            errors[at] = error
    assert 13 in errors and len(set(errors.values())) == 1
    if isolate or where == "task":  # With a collate, a worker may close a batch at any point.
        assert len(errors) == (1 if isolate else 32)


@pytest.mark.on("cpu")
@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda x: {"y": x[:1]}, r"the result\['y'\] has 1 rows"),
        (lambda x: x[0, 0, ...], "one value"),
    ],
)
async def test_a_result_with_other_rows_is_an_error(sched, result, words):
    predict = sched.batched(result)
    for task in predict(row(1)), predict(row(2)):
        with pytest.raises(ValueError, match=words):
            await task


@pytest.mark.on("cpu", "sim")
async def test_collate_runs_off_the_loop_on_requests_as_they_were(sched, held):
    threads = set()

    def pad(requests):
        threads.add(threading.get_ident())
        return np.int32([np.pad(one, (0, 3 - len(one))) for one in requests])

    predict, gate = await held(collate=pad)
    tasks = [predict(request := row(1, 1)), predict(row(2, 3))]
    request[0] = 9
    gate.open()
    assert [(await task).tolist() for task in tasks] == [[101, 100, 100], [102] * 3]
    assert threading.get_ident() not in threads


@pytest.mark.on("cpu", "sim", "cuda")
@pytest.mark.parametrize("check", [False, True])
async def test_requests_count_as_pending_and_closing_finishes_them(rig, check):
    async with ss.Scheduler(rig.devices[:1], max_pending=40, check=check, trace=True) as sched:
        predict = sched.batched(
            lambda x: sched.run_on_host(np.negative, sched.to_host(x)), max_size=8
        )
        tasks = [predict(row(at)) for at in range(40)]
        with pytest.raises(ss.BacklogError):
            predict(row(0))
    assert [task.result()[0] for task in tasks] == [-at for at in range(40)]
    assert [span.name for span in sched.trace.spans].count("batch of 8") == 5
    with pytest.raises(ss.ClosedError):
        predict(row(0))


@pytest.mark.on("cpu")
async def test_a_failure_that_nobody_awaits_is_raised_by_closing(rig):
    with pytest.raises(ZeroDivisionError), ss.Scheduler("cpu") as sched:
        sched.batched(lambda x: 1 / 0)(row(0))  # The loop gets no turn.


@pytest.mark.on("sim")
async def test_a_fault_ends_every_request(rig):
    async with ss.Scheduler(rig.sim) as sched:
        predict = sched.batched(lambda x: x, max_size=2, isolate=True)
        with rig.sim.hold():
            tasks = [predict(row(at)) for at in range(9)]
            await until(lambda: "is in a batch" in tasks[0].explain())
            rig.sim.fail()
        for task in tasks:
            with pytest.raises(ss.DeviceLostError):
                await task


@pytest.mark.on("cpu")
async def test_bad_options_are_refused(sched):
    for options, words in [
        ({"step": None}, "step is a function"),
        ({"step": until}, "cannot be async"),
        ({"step": len, "key": 3}, "key is a function"),
        ({"step": len, "max_size": 0}, "max_size must"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            sched.batched(**options)


@pytest.mark.on("cpu", "cuda")
async def test_random_requests_end_with_their_own_rows_or_errors(sched):
    ends = await batching.run(sched, 0, 1200)
    assert ends.total() == 1200 and min(ends[fate] for fate in ("good", "bad", "ragged")) > 5
    await until(lambda: not sched.memory_statistics().allocated)
