"""What the driver is given for a compiled kernel: its sizes, arguments and hidden pointers."""

import struct

import numpy as np
import pytest

import streamsched as ss
from tests.standin.witness import witness

from .kernels import MARKS, N, add, axpy, stand_in, tl, triton, tuned

pytestmark = [*MARKS, pytest.mark.on("cuda", "hip", "gpu")]

NULL = bytes(8)


def pointer(array):
    return struct.pack("=Q", array.address)


@triton.jit
def echo(
    out, flag, wide, gone, byte: tl.int8, pair, half: tl.float16, one, double: tl.float64, big
):
    values = flag, wide, byte, pair[0], tl.load(pair[1]), half, double, big
    for at in tl.static_range(8):
        tl.store(out + at, values[at].to(tl.float64) * one)


@pytest.mark.on("cpu", "cuda", "hip", "gpu")
async def test_arguments_of_each_type_arrive(lab, sched):
    out, seven = sched.empty(8, "float64"), await lab.ints(7)
    for _ in ("new", "compiled"):
        sched.fill(out, 0)
        args = True, -(1 << 40), None, -3, (0.1, ss.read(seven)), 1.5, 1, 0.1, 1 << 63
        sched.launch(echo, out, *args, grid=1)
        assert await lab.values(out) == [1, -(1 << 40), -3, np.float32(0.1), 7, 1.5, 0.1, 1 << 63]


async def test_a_new_a_repeated_and_a_replayed_launch_are_alike(lab, sched):
    driver, x, y = stand_in(lab.rig), await lab.ints(1, N), await lab.ints(0, N)
    with witness(driver) as seen:
        for _ in range(3):
            await add(sched, y, x)
        driver.clear_counts()
        with sched.capture() as graph:
            add(sched, y, x)
        await sched.replay(graph)
    arguments = [pointer(y), pointer(x), struct.pack("=i", 2), struct.pack("=i", N), NULL, NULL]
    block = 4 * sched.current_device.limits.warp_size, 1, 1
    assert seen == [("axpy", (2, 1, 1), block, 0, None, False, arguments)] * 4
    assert any(call.endswith("GraphAddKernelNode") for call in driver.counts())


@pytest.mark.on("cuda", "gpu")
async def test_a_repeat_never_gets_a_kernel_that_assumes_too_much(lab, sched):
    x, y = await lab.ints(1, N + 1), await lab.ints(0, N + 1)
    for _ in range(3):
        await add(sched, y, x)
    for _ in range(3):
        await sched.launch(axpy, y[1:], x, 1, N - 1, grid=2)
    for _ in range(3):
        await sched.launch(axpy, y[1:], x, 3, N - 1, grid=2)
    assert await lab.values(y) == [6] + [18] * (N - 1) + [0]


@triton.constexpr_function
def nonzero(value):
    return value or (-1.0 if "-" in str(value) else 1.0)


@triton.jit
def constant(y, VALUE: tl.constexpr, TYPE: tl.constexpr):
    tl.store(y, tl.full((), nonzero(VALUE), TYPE))


@pytest.mark.on("cuda", "gpu")
async def test_a_repeat_never_gets_another_constants_kernel(lab, sched):
    y = sched.empty(1, "float32")
    cases = (0.0, "float32"), (-0.0, "float32"), (0.1, "float32"), (0.1, "float16")
    for value, kind in cases * 3:
        sched.launch(constant, y, value, grid=1, kwargs={"TYPE": getattr(tl, kind)})
        assert await lab.values(y) == [np.array(nonzero(value), kind).item()]


async def test_a_repeat_runs_no_python_of_ours(lab, sched, monkeypatch):
    x, y, kernel = await lab.ints(1, N), await lab.ints(0, N), tuned(32, 16)(axpy)
    for _ in range(2):
        await add(sched, y, x, kernel)
    monkeypatch.delattr("streamsched._triton.function.TritonFunction.launch_anew")
    add(sched, y, x, kernel)
    assert await lab.values(y) == [6] * N


@triton.jit
def tiles(y, x, SIDE: tl.constexpr):
    rows, first = tl.num_programs(0) * SIDE, tl.program_id(0) * SIDE
    source = tl.make_tensor_descriptor(x, [rows, SIDE], [SIDE, 1], [SIDE, SIDE])
    target = tl.make_tensor_descriptor(y, [rows, SIDE], [SIDE, 1], [SIDE, SIDE])
    target.store([first, 0], source.load([first, 0]) + 1)


@pytest.fixture
def hopper(rig):
    if rig.name == "cuda":
        rig.driver.set(arch=90)


@pytest.mark.on("cpu", "cuda", "gpu")
async def test_descriptors_get_scratch_memory_that_no_other_launch_has(hopper, lab, sched):
    x = await lab.ints(1, (48, 16))
    outputs = [await lab.ints(0, x.shape) for _ in range(4)]
    guard = await lab.ints(5, 1024)
    for batch in (outputs[:2], outputs[2:]):
        for y in batch:
            sched.launch(tiles, y, x, 16, grid=3)
        await sched.join()
    assert [await lab.values(y) for y in outputs] == [[[2] * 16] * 48] * 4
    assert await lab.values(guard) == [5] * 1024
    if lab.rig.driver is not None:
        with witness(lab.rig.driver) as seen:
            with lab.rig.driver.held():
                for y in outputs:
                    sched.launch(tiles, y, x, 16, grid=3)
            await sched.join()
        scratch = sorted(int.from_bytes(one.arguments[-2], "little") for one in seen)
        assert min(np.diff([0, *scratch])) >= 3 * 2 * 128  # Two descriptors for each program.
        assert sched.memory_statistics().allocated < 32 << 10


@pytest.mark.on("cuda")
async def test_programs_of_several_blocks_run_in_clusters_and_cooperatively(hopper, lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with witness(lab.rig.driver) as seen:
        for _ in range(3):
            await add(sched, y, x, cooperative=True, kwargs={"num_ctas": 2, "num_warps": 2})
    assert [one[1:6] for one in seen] == [((4, 1, 1), (64, 1, 1), 0, (2, 1, 1), True)] * 3
    assert await lab.values(y) == [6] * N


@triton.jit
def nap(y, nanoseconds):
    tl.store(y, nanoseconds)


@pytest.mark.on("cuda")
async def test_the_fastest_configuration_is_found_once_for_each_key(rig):
    rig.driver.reset("timed")
    rig.driver.set(**{"kernel_argument:nap": 1})
    configs = [triton.Config({"nanoseconds": n}) for n in (32_000_000, 16, 48_000_000, 0)]
    prune = {"early_config_prune": lambda configs, args, **_: configs[: 3 + args["y"].dim() - 1]}
    kernel = triton.autotune(configs, [], prune)(nap)
    async with ss.Scheduler(rig.devices[0]) as sched:
        y = sched.empty(4, "int32")
        await sched.launch(kernel, y, grid=1)
        assert kernel.best_config is configs[1]
        rig.driver.clear_counts()
        await sched.launch(kernel, y, grid=1)
        assert rig.driver.counts()["cuLaunchKernel"] == 1


async def test_only_the_last_launch_of_a_tuning_gets_the_written_array(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with witness(stand_in(lab.rig)) as seen:
        await add(sched, y, x, tuned(32, 16)(axpy))
        *trials, last = seen
        assert {one.grid[0] for one in trials} == {2, 3}
        assert pointer(y) not in [one.arguments[0] for one in trials]
        assert last.arguments[0] == pointer(y)
        seen.clear()
        await add(sched, y, x, tuned(32, 16)(axpy), uses=await lab.ints())
        assert len(seen) == 1


@pytest.mark.on("cuda", "gpu")
async def test_with_no_room_for_copies_a_launch_goes_untuned(rig):
    async with rig.open(memory_limit=3 << 20) as lab:
        x, y = await lab.ints(1, N), await lab.ints(0, 1 << 19)
        kernel = tuned(32, 16)(axpy)
        add(lab.sched, y, x, kernel)
        assert await lab.values(y[:N]) == [2] * N
        assert not hasattr(kernel, "best_config")


@pytest.mark.on("cuda")
async def test_a_kernel_that_needs_too_much_says_what(lab, sched):
    x, y = await lab.ints(1, N), await lab.ints(0, N)
    with pytest.raises(ss.CompileError, match=r"kernels.py:\d+: axpy .*num_warps"):
        await add(sched, y, x, kwargs={"num_warps": 64})
