"""Triton's kernels give a GPU's values on the CPU device. A GPU checks what they expect."""

import numpy as np
import pytest

import streamsched as ss
from tests.support import require_module

from .kernels import MARKS, N, add, tl, triton

ml_dtypes = require_module("ml_dtypes")
libdevice = require_module("triton.language.extra.libdevice")
load, tanh = tl.load, libdevice.tanh  # As `from triton.language import load` would leave them.

pytestmark = [*MARKS, pytest.mark.on("cpu", "gpu")]


async def run(sched, kernel, shape, dtype, *args):
    out = sched.zeros(shape, dtype)
    args = [sched.to_device(one) if isinstance(one, np.ndarray) else one for one in args]
    sched.launch(kernel, out, *args, grid=1)
    return await sched.to_host(out)


@triton.jit
def logic(out, x):
    at = tl.arange(0, 4)
    value = tl.load(x + at)
    tl.store(out + at, value > 0 and value < 3)
    tl.store(out + 4 + at, value == 0 or not value < 3)
    tl.store(out + 8 + at, min(max(value, 1), 2))
    for turn in range(-3, 1):
        tl.store(out + 15 + turn, (turn // 2).to(tl.int32))


@pytest.mark.filterwarnings("ignore:.*deprecated")
async def test_logic_and_loop_counters_are_those_of_tensors(sched):
    found = await run(sched, logic, (4, 4), "int32", np.arange(4, dtype="int32"))
    assert found.tolist() == [[0, 1, 1, 0], [1, 0, 0, 1], [1, 1, 2, 2], [-1, -1, 0, 0]]


@triton.jit
def brain(out, x, factor):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    exact = tl.load(x + at)
    value = exact.to(tl.bfloat16)
    tl.store(out + at, value * value - 1)
    tl.store(out + 1024 + at, tl.dot(value, value))
    tl.store(out + 2048 + at, value * factor)
    tl.store(out + 3072 + at, exact.to(tl.bfloat16, fp_downcast_rounding="rtz"))
    tl.store(out + 4096 + at, (exact * 1e5).to(tl.float8e5).to(tl.float32))
    tl.store(out + 5120 + at, tl.where(value < 0, -value, at.to(tl.bfloat16)))
    tl.store(out + 6144, tl.sum(tl.full((1024,), 1, tl.bfloat16)))


async def test_narrow_floats_are_computed_on_and_rounded_as_numbers(sched):
    x = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    square, product, scaled, cut, tiny, chosen, total = await run(
        sched, brain, (7, 32, 32), "float32", x, 1 / 3
    )
    value = x.astype(ml_dtypes.bfloat16).astype("float32")
    places = np.arange(1024).reshape(32, 32).astype(ml_dtypes.bfloat16).astype("float32")
    np.testing.assert_allclose(square, value * value - 1, rtol=1 / 128, atol=1 / 128)
    np.testing.assert_allclose(product, value @ value, atol=1e-4)
    np.testing.assert_array_equal(scaled, value * np.float32(1 / 3))
    np.testing.assert_array_equal(cut.view("uint32"), x.view("uint32") & 0xFFFF0000)
    saturated = np.clip(x * np.float32(1e5), -57344, 57344).astype(ml_dtypes.float8_e5m2)
    np.testing.assert_allclose(tiny, saturated.astype("float32"), rtol=0.25)
    np.testing.assert_array_equal(chosen, np.where(value < 0, -value, places))
    assert total[0, 0] == 1024


@triton.jit
def gather(out, x):
    at = tl.arange(0, 8)
    tl.atomic_add(out + at % 2, tl.load(x + at, at < 6, 0.5), at != 0)
    tl.store(out + 2, tl.load(x + 1).to(tl.float16))


async def test_arrays_of_bfloat16_are_loaded_stored_and_added_to(sched):
    x = np.arange(6).astype(ml_dtypes.bfloat16)
    assert (await run(sched, gather, 3, "bfloat16", x)).tolist() == [6.5, 9.5, 1]


def with_closure(shift):
    @triton.jit
    def library(out, x):
        at = tl.arange(0, 4)
        value = load(x + at)
        tl.store(out + at, tanh(value) + libdevice.pow(value, 3.0) + value.sum() + shift)
        tl.atomic_add(out + at, tl.sigmoid(value))

    return library


async def test_libdevice_methods_closures_and_imported_names_work(sched):
    x, names = np.arange(4, dtype="float32"), set(globals())
    found = await run(sched, with_closure(tl.constexpr(10)), 4, "float32", x)
    np.testing.assert_allclose(found, np.tanh(x) + x**3 + 16 + 1 / (1 + np.exp(-x)), rtol=1e-5)
    assert set(globals()) == names
    assert tl.load is load


@triton.jit
def through(table, index):
    target = tl.load(table).to(tl.pointer_type(tl.int32))
    tl.store(target + index, 9)


@pytest.mark.on("cpu", "sim")
async def test_an_access_outside_the_tasks_arrays_fails_it_and_names_the_line(rig):
    async with rig.open(check=True) as lab:
        sched, x, y = lab.sched, await lab.ints(1, N), await lab.ints(0, N)
        for _ in range(2):  # Before it is compiled, and after.
            with pytest.raises(
                ss.HazardError,
                match=r"kernels.py:\d+: program \(1, 0, 0\) read past the end of argument x",
            ):
                await add(sched, sched.zeros(N, "int32"), x[:-1])
        table = sched.to_device(np.array([x.address], "uint64"))
        with pytest.raises(ss.HazardError, match=r"test_values.py:\d+: .* wrote"):
            await sched.launch(through, table, 2, grid=1)
        table = sched.to_device(np.array([y.address], "uint64"))
        await sched.launch(through, table, 2, grid=1, uses=y)
        assert await lab.values(y[:4]) == [0, 0, 9, 0]


@triton.jit
def counted(out):
    before = tl.load(out)
    tl.store(out, before + tl.inline_asm_elementwise("mov.b32 $0, 5;", "=r", [], tl.int32, True, 1))
    tl.store(out + 1 + tl.arange(0, 128), before + 1)


@pytest.mark.on("cpu")
async def test_inline_assembly_runs_and_a_program_loads_before_it_stores(sched):
    assert (await run(sched, counted, 129, "int32")).tolist() == [5] + [1] * 128


@pytest.mark.on("cpu")
async def test_a_kernel_that_triton_was_told_to_interpret_is_refused(sched, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(ss.CompileError, match="TRITON_INTERPRET is set; unset it"):
        await run(sched, triton.jit(counted.fn), 129, "int32")
