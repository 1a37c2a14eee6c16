"""A Triton kernel is a task like any other, on every device."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

import streamsched as ss
from tests.examples.support import load
from tests.rig import until

from .kernels import MARKS, N, add, axpy, blocks, tl, triton, tuned

pytestmark = MARKS


@contextlib.contextmanager
def compiler_held():
    from streamsched._triton import compiler

    released, real = threading.Event(), compiler.compile_for
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "compile_for", lambda *args: released.wait() and real(*args))
        try:
            yield
        finally:
            released.set()


async def test_launches_before_and_after_the_compile_keep_program_order(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with compiler_held():
        first = add(sched, y, x)
        lab.add(x, 1)
        add(sched, y, x)
        await lab.add(await lab.ints(), 1)
        assert "compiling axpy" in first.explain()
    assert await lab.values(y) == [6] * N
    for _ in range(3):
        add(sched, y, x)
    sched.launch(axpy, y, grid=2, kwargs={"n": N, "a": np.int32(2), "x": ss.read(x)})
    sched.launch(axpy, y, x, 2, N, grid=0)
    assert await lab.values(y) == [22] * N


@pytest.mark.not_on("sim", "opencl", "webgpu")
async def test_what_it_only_loads_from_is_read(lab, sched):
    x, y, flag = await lab.ints(1, N), await lab.ints(0, N), await lab.ints()
    await add(sched, y, x)
    gate = lab.gate()
    gate.hold(flag, uses=ss.read(x))
    await add(sched, y, x)
    writer = add(sched, x, y)
    assert "gate" in writer.explain()
    gate.open()
    assert await lab.values(x) == [9] * N


async def test_a_graph_takes_a_kernel_that_is_new_or_untuned(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with sched.capture() as graph:
        add(sched, y, x)
        add(sched, y, x)
        add(sched, y, x, tuned(32, 16)(axpy))
    for _ in range(2):
        sched.replay(graph)
    assert await lab.values(y) == [12] * N


async def test_a_graph_assumes_nothing_of_its_parameters_defaults(lab, sched):
    x, other, y = await lab.ints(1, N), await lab.ints(2, N), await lab.ints(0, N)
    source, factor, count, grid = map(ss.Parameter, (x, 1, N, 2))
    with sched.capture() as graph:
        sched.launch(axpy, y, source, factor, count, grid=2)
        sched.launch(tuned(32, 16)(axpy), y, source, 2, 16, grid=(grid,))
        with pytest.raises(TypeError, match="runs once"):
            sched.launch(axpy, y, x, 2, count, grid=lambda meta: meta["n"] // 16)
        with pytest.raises(TypeError, match="BLOCK is compiled in"):
            sched.launch(axpy, y, x, 2, N, count, grid=2)
    sched.replay(graph, {source: other, factor: 5, count: N - 1, grid: 0})
    sched.replay(graph)
    assert await lab.values(y) == [13] * 16 + [11] * (N - 17) + [1]
    with pytest.raises(TypeError, match="inside a capture"):
        sched.launch(axpy, y, x, factor, N, grid=2)


@pytest.mark.on("cpu", "cuda", "gpu")
async def test_a_mirror_goes_where_an_array_does(lab, sched):
    host = np.ones((2, N + 1), "int32")
    mirror = sched.mirror(host)
    await lab.add(mirror, 0)  # Its slices then lie inside one piece, unaligned.
    for kernel in (tuned(32, 16)(axpy), axpy, axpy):
        await add(sched, mirror[0, 1:], mirror[1, 1:], kernel)
    await mirror.flush()
    assert host.tolist() == [[1] + [7] * N, [1] * (N + 1)]


async def test_tuning_leaves_the_arrays_as_one_launch_would(lab, sched):
    kernel = tuned(33, 16, 32)(axpy)  # The first does not compile.
    x, y = await lab.ints(1, N), await lab.ints(5, N)
    for _ in range(2):
        add(sched, y, x, kernel)
    await add(sched, y, y, kernel)
    add(sched, y, x, kernel)
    assert await lab.values(y) == [29] * N
    assert kernel.best_config.kwargs["BLOCK"] in (16, 32)


@pytest.mark.parametrize(("sizes", "first"), [((16, 32), 2), ((32,), 7)])
async def test_reset_to_zero_applies_to_the_launch_that_tunes_as_in_triton(
    lab, sched, sizes, first
):
    kernel = tuned(*sizes, reset_to_zero=["y"])(axpy)
    x, y = await lab.ints(1, N), await lab.ints(5, N)
    for expected in (first, first + 2):
        add(sched, y, x, kernel)
        assert await lab.values(y) == [expected] * N


@triton.jit
def bump_rows(parts, stride, WIDTH: tl.constexpr, BLOCK: tl.constexpr = 1):
    at = parts[0] + tl.program_id(0) * stride + tl.arange(0, WIDTH)
    tl.store(at, tl.load(at) + 1)


@pytest.mark.parametrize("tunes", [False, True])
async def test_a_strided_view_in_a_tuple_is_a_tensor_to_heuristics(lab, sched, tunes):
    rules = {
        "stride": lambda args: args["parts"][0].stride(0),
        "WIDTH": lambda args: args["parts"][0].size(1),
    }
    tune = triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2)], [])
    kernel = triton.heuristics(rules)(tune(bump_rows) if tunes else bump_rows)
    x = await lab.ints(0, (2, 5))
    for _ in range(2):
        sched.launch(kernel, (x[:, 1:3],), grid=2)
    assert await lab.values(x) == [[0, 2, 2, 0, 0]] * 2


async def test_heuristics_see_each_launch_as_they_would_tensors(lab, sched):
    def count(args):
        assert args["x"].dtype == "int32"
        assert (args["x"].stride(0), args["x"].element_size()) == (1, 4)
        return args["x"].numel()

    inner = triton.heuristics({"a": lambda args: 2 + args["BLOCK"] % 16})(axpy)
    kernel = triton.heuristics({"n": count})(tuned(32)(inner))
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    for size in (N, N, 16):
        await sched.launch(kernel, y, ss.read(x[:size]), grid=blocks)
    assert await lab.values(y) == [6] * 16 + [4] * (N - 16)


@triton.jit
def helper(at):
    return at + undefined  # noqa: F821


@triton.jit
def broken(y, x):
    tl.store(y, tl.load(helper(x)))


async def test_a_compile_error_fails_the_task_with_the_users_line(lab, sched):
    x, y = await lab.ints(1), await lab.ints()
    line = helper.fn.__code__.co_firstlineno + 2
    words = rf"test_launches.py:{line}: .*undefined.*\n +return at \+ undefined.*\ncalled from"
    for _ in range(2):
        task = sched.launch(broken, y, x, grid=1)
        with pytest.raises(ss.CompileError, match=words):
            await task
        with pytest.raises(ss.DependencyError):
            await lab.values(y)
        sched.fill(y, 0)
    assert await lab.values(x) == [1] * 4


@pytest.mark.on("cpu", "cuda")
async def test_a_launch_that_waits_for_its_compile_can_be_withdrawn(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with compiler_held():
        assert add(sched, y, x).cancel()
        sched.fill(y, 1)
        add(sched, y, x)
    assert await lab.values(y) == [3] * N


@pytest.mark.on("cpu", "cuda", "gpu")
async def test_checks_named_streams_and_pinned_arrays_apply(rig):
    async with rig.open(check=True) as lab:
        sched, x, y = lab.sched, await lab.ints(1, N), await lab.ints(0, N)
        pinned = await sched.pinned(N, "int32")
        pinned[:] = 1
        with sched.on(sched.streams[1]):
            for kernel in (axpy, axpy, tuned(32, 16)(axpy)):
                await add(sched, y, x, kernel)
        await add(sched, pinned, y, tuned(32, 16)(axpy))
        assert pinned.tolist() == [13] * N
        with pytest.raises(ss.HazardError, match="read-only"):
            await add(sched, ss.read(y), x)


@pytest.mark.on("cpu", "cuda")
async def test_each_device_and_each_thread_finds_its_own_kernel(rig):
    async with rig.open(devices=2) as lab:
        sched, results = lab.sched, []

        def work(device):
            with sched.on(device):
                x, y = sched.to_device(np.ones(N, "int32")), sched.zeros(N, "int32")
            for _ in range(3):
                ss.block(add(sched, y, x))
            results.append(ss.block(sched.to_host(y)).tolist())

        threads = [threading.Thread(target=work, args=[one]) for one in sched.devices * 2]
        for act in (threading.Thread.start, threading.Thread.join):
            list(map(act, threads))
        assert results == [[6] * N] * 4


@pytest.mark.on("cpu", "cuda")
async def test_no_launch_keeps_its_arrays_or_its_scheduler(rig):
    sched = ss.Scheduler(rig.devices[0])
    kernel = triton.heuristics({"a": lambda args: 2})(tuned(32, 16)(axpy))
    for _ in range(3):
        x, y = sched.zeros(N, "int32"), sched.zeros(N, "int32")
        await sched.launch(kernel, y, x, grid=blocks, kwargs={"n": N})
        del x, y
        await until(lambda: not sched.memory_statistics().allocated)
    context = weakref.ref(sched._runtime)
    sched = None
    await until(lambda: gc.collect() >= 0 and context() is None)


FACTOR = tl.constexpr(3)


@triton.jit
def times(y):
    tl.store(y, tl.load(y) * FACTOR)


@pytest.mark.on("cpu", "cuda")
async def test_a_changed_global_is_refused_and_an_equal_one_is_not(lab, sched, monkeypatch):
    y = await lab.ints(1, 1)
    for _ in range(3):
        await sched.launch(times, y, grid=1)
        monkeypatch.setitem(globals(), "FACTOR", tl.constexpr(3))
    monkeypatch.setitem(globals(), "FACTOR", tl.constexpr(4))
    with pytest.raises(RuntimeError, match="global FACTOR"):
        sched.launch(times, y, grid=1)
    assert await lab.values(y) == [27]
    async with lab.rig.open() as other:
        with pytest.raises(RuntimeError, match="global FACTOR"):
            await other.sched.launch(times, await other.ints(), grid=1)


@pytest.mark.on("cpu", "cuda")
async def test_bad_arguments_are_refused_at_the_call(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    hooked = triton.autotune([triton.Config({}, pre_hook=print)], [])(axpy)
    strided = sched.mirror(np.zeros(N, "int32"))[::2]
    cases = [
        (TypeError, "missing a required argument: 'n'", (axpy, y, x, 2), {}),
        (TypeError, "'nun_warps'", (axpy, y, x, 2, N), {"kwargs": {"nun_warps": 2}}),
        (TypeError, "mapping", (axpy, y, x, 2, N), {"kwargs": [1]}),
        (TypeError, "num_warps", (axpy, y, x, 2, N), {"block": 32}),
        (TypeError, "num_ctas", (axpy, y, x, 2, N), {"cluster": 2}),
        (TypeError, "argument x got a NumPy array", (axpy, y, np.ones(N, "int32"), 2, N), {}),
        (TypeError, "argument x takes an array.*not list", (axpy, y, [x], 2, N), {}),
        (TypeError, "complex64", (axpy, y, x.view("complex64"), 2, N), {}),
        (TypeError, "BLOCK is compiled in", (axpy, y, x, 2, N, x), {}),
        (TypeError, "sets BLOCK", (tuned(32)(axpy), y, x, 2, N), {"kwargs": {"BLOCK": 32}}),
        (TypeError, "hook", (hooked, y, x, 2, N), {}),
        (ValueError, "argument x got a strided", (axpy, y, strided, 2, N), {}),
        (ValueError, "argument n cannot hold", (axpy, y, x, 2, 1 << 64), {}),
        (ValueError, "max_grid", (axpy, y, x, 2, N), {"grid": (1, 1 << 20)}),
        (TypeError, "needs block=", (lab.module["add"], y, 1, N), {}),
        (TypeError, "only a Triton", (lab.module["add"], y, 1, N), {"block": 1, "kwargs": {}}),
    ]
    for _ in ("new", "compiled"):
        for kind, words, args, options in cases:
            with pytest.raises(kind, match=words):
                sched.launch(*args, **{"grid": 2} | options)
        await add(sched, y, x)
    assert await lab.values(y) == [4] * N


@pytest.mark.on("opencl", "webgpu")
@pytest.mark.not_on()
async def test_a_device_with_no_compiler_for_it_refuses(lab, sched):
    with pytest.raises(TypeError, match="cannot run Triton"):
        add(sched, await lab.ints(0, N), await lab.ints(0, N))


@pytest.mark.on("cpu", "cuda", "gpu")
async def test_the_attention_example_agrees_with_numpy(sched):
    example = load("attention")
    q, k, v = np.random.default_rng(1).standard_normal((3, 2, 37, example.WIDTH), np.float32)
    result = await example.attention(sched, q, k, v)
    np.testing.assert_allclose(result, example.with_numpy(q, k, v), atol=1e-4)
