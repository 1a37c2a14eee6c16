"""The recipes of docs/interop.md for other libraries' kernels, as they stand there.

CuPy and Numba are too large for the suite, so theirs are in `qualify/checks/recipes.py`.
"""

import numpy as np
import pytest

import streamsched as ss
from tests.support import require_module
from tests.test_docs import ROOT, blocks

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

SOURCE = """
template <class T> __global__ void scale(T* y, const T* x, T by) {
    y[threadIdx.x] = x[threadIdx.x] * by;
}"""


def recipe(name, **names):
    (block,) = [one for one in blocks(ROOT / "docs/interop.md") if f"def {name}(" in one]
    exec(block, names)
    return names[name]


def assert_refused(sched, kernel, title):
    with pytest.raises(TypeError, match=f'the {title} recipe, under "Other kernels"'):
        sched.launch(kernel, grid=1, block=1)
    assert f"**{title}.**" in (ROOT / "docs/interop.md").read_text("utf-8")


@pytest.fixture
def code(sched):
    if sched.current_device.backend != "cuda":
        pytest.skip("cuda.core is for CUDA")
    core = require_module("cuda.core")
    program = core.Program(SOURCE, "c++", core.ProgramOptions(arch=sched.current_device.arch))
    return program.compile("cubin", name_expressions=["scale<int>"])


@pytest.mark.on("cuda", "gpu")
async def test_a_cuda_core_kernel_is_loaded_from_its_code(lab, sched, code):
    scale = await recipe("from_cuda_core")(sched, code, "scale<int>")
    x, y = await lab.ints(2), await lab.ints()
    sched.launch(scale, y, ss.read(x), np.int32(3), grid=1, block=4)
    assert await lab.values(y) == [6] * 4


@pytest.mark.on("cuda", "gpu")
async def test_launch_names_the_recipe_for_a_cuda_core_kernel(lab, sched, code):
    lab.rig.leaks = True  # cuda.core loads a module of its own.
    for theirs in (code, code.get_kernel("scale<int>")):
        assert_refused(sched, theirs, "cuda.core")
