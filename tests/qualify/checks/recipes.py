"""The recipes for CuPy's and Numba's kernels, with the real libraries, also in a rehearsal."""

import contextlib
import ctypes

import numpy as np
import pytest

from tests import standin
from tests.standin.witness import witness
from tests.test_recipes import assert_refused, recipe

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop, pytest.mark.filterwarnings("default")]

SOURCE = 'extern "C" __global__ void offset(int* x, int by) { x[threadIdx.x] += by * FACTOR; }'


async def test_a_raw_kernel_of_cupy_is_compiled_from_its_source(lab, sched):
    raw = pytest.importorskip("cupy").RawKernel(SOURCE, "offset", options=("-DFACTOR=3",))
    assert_refused(sched, raw, "CuPy")
    x = await lab.ints(1)
    sched.launch(await recipe("from_cupy")(sched, raw), x, 2, grid=1, block=4)
    assert await lab.values(x) == [7] * 4


@pytest.mark.on("gpu")
async def test_a_kernel_of_numba_runs_on_the_tasks_stream(lab, sched, monkeypatch):
    if sched.current_device.backend != "cuda":
        pytest.skip("Numba is for CUDA")
    # NumPy 2.5 has dropped a name that numba-cuda 0.30 still imports.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def double(x, extra):
        x[cuda.grid(1)] = 2 * x[cuda.grid(1)] + extra

    def twin(launch):
        """A stand-in cannot run Numba's code. Its array is seven words, with the address fifth."""
        if launch.name not in ("add", "gate"):
            address, extra = (int.from_bytes(launch.arguments[at], "little") for at in (4, 7))
            values = np.frombuffer((ctypes.c_int * 4).from_address(address), "int32")
            values[:] = 2 * values + extra

    assert_refused(sched, double, "Numba")
    launch, x = recipe("launch_numba", cuda=cuda), await lab.ints(0)
    control = standin.rehearsed()
    with witness(control, twin) if control else contextlib.nullcontext():
        await launch(sched, double, x, np.int32(1), grid=1, block=4)  # This loads it.
        gate = lab.gate()
        gate.hold(x)
        task = launch(sched, double, x, np.int32(1), grid=1, block=4)
        lab.add(x, 10)
        assert not task.done()
        gate.open()
        assert await lab.values(x) == [15, 13, 13, 13]
