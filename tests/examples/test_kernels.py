"""Every kernel of the examples, through the vendors' real compilers."""

import ast
import re

import pytest

from tests.backends.gpu_support import build

from .support import FOLDER

WITH_KERNELS = sorted(path for path in FOLDER.glob("*.py") if b"__global__" in path.read_bytes())


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "gfx90a", "gfx942", "gfx1100"])
@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.stem)
def test_each_kernel_compiles_for_a_real_gpu(path, arch):
    (source,) = [
        node.value
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and "__global__" in str(node.value)
    ]
    names = []
    for template, name in re.findall(r"(template <typename T>\s+)?__global__ void (\w+)", source):
        names += [f"{name}<float>", f"{name}<double>"] if template else [name]
    assert len(names) >= source.count("__global__")
    assert len(build(arch, source, *names).image.kernels) == len(names)
