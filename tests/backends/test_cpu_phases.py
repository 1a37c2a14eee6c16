"""A kernel is cut at its barriers only where that cannot change its results."""

import itertools

import numpy as np
import pytest

from streamsched._backends.cpu.table import find_kernels
from streamsched._backends.cpu.translate import translate

from .host import load_with, run

# Each has `mine` before the barrier, and must give `t + 1` as `kept` after it.
CUT = {
    "copied": ("int kept = mine + 1; const int* p = &x[t & 7];", "kept += *p - x[t & 7];"),
    "twice": ("int kept = mine;", "if (t >= 0 && kept < 99) ++kept; __syncthreads();"),
}
WHOLE = {
    "pointer": ("int kept = mine, *p = &kept;", "++*p;"),
    "cast": ("int kept = mine; auto p = (unsigned*)&kept;", "++*p;"),
    "reference": ("int kept = mine; int& __restrict__ r = kept;", "++r;"),
    "array": ("int spare = 0, a[1] = {mine}, *p = a;", "++*p; int kept = a[0];"),
    "alias": ("int kept = mine; Ref r = kept;", "++r;"),
    "lambda": ("int kept = mine; auto bump = [&] { ++kept; };", "bump();"),
    "helper": ("int kept = mine, *p = address(kept);", "++*p;"),
    "object": ("Box box{{mine}}; int* p = box.a;", "++*p; int kept = box.a[0];"),
    "nested": ("int kept = mine;", "for (int i = 0; i < 1; ++i) { ++kept; __syncthreads(); }"),
    "callee": ("int kept = mine + 1;", "wait();"),
    "shuffle": ("int kept = mine + 1;", "kept = __shfl_sync(0xff, kept, t);"),
}

SOURCE = """
typedef int& Ref;
struct Box { int a[1]; };
__device__ int* address(int& n) { return &n; }
__device__ void wait() { __syncthreads(); }
""" + "".join(
    f"""
__global__ void by_{name}(int* x) {{
    __shared__ int s[8];
    int t = threadIdx.y * 3 + threadIdx.x, mine = t;
    if (t > 7) return;
    s[t] = 10 * t;
    {before}
    __syncthreads();
    {after}
    x[8 * blockIdx.x + threadIdx.y * 3 + threadIdx.x] = kept + s[7 - t];
}}"""
    for name, (before, after) in (CUT | WHOLE).items()
)


def test_only_kernels_that_keep_no_address_across_their_own_barriers_are_cut():
    unit = translate(SOURCE, itertools.count(1), default_device=False)
    cut = [each.name for each in find_kernels([unit], ()) if each.has_phases]
    assert cut == [f"by_{name}" for name in CUT]


@pytest.mark.parametrize("compiler", ["system", "ziglang"])
def test_variables_outlive_a_barrier_either_way(compiler):
    for name, kernel in load_with(compiler, SOURCE).functions.items():
        x = np.zeros(16, "int32")
        run(kernel, x, grid=2, block=(3, 4))
        assert x.tolist() == [t + 1 + 10 * (7 - t) for t in range(8)] * 2, name
