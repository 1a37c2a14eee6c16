"""Tensor cores, asynchronous copies, 8-bit floats and CUB, against NumPy."""

import numpy as np
import pytest

import streamsched as ss

from ..support import require_module

ml_dtypes = require_module("ml_dtypes")

WMMA = r"""
#include <cuda_bf16.h>
#include <mma.h>
#include <type_traits>
using namespace nvcuda::wmma;

template <class Stored, class T, class Sum, int M, int N, int K, class Order>
__global__ void whole(const Stored* a, const Stored* b, Sum* c) {
    fragment<matrix_a, M, N, K, T, row_major> left;
    fragment<matrix_b, M, N, K, T, Order> right;
    fragment<accumulator, M, N, K, Sum> sum;
    load_matrix_sync(left, a, K);
    load_matrix_sync(right, b, std::is_same_v<Order, row_major> ? N : K);
    load_matrix_sync(sum, c, N, mem_row_major);
    mma_sync(sum, left, right, sum);
    for (Sum& one : sum.x) one += one;
    __syncwarp();
    store_matrix_sync(c, sum, M, mem_col_major);
}
"""
WHOLE = {
    "whole<half, half, float, 16, 16, 16, row_major>": ("float16", "float32"),
    "whole<half, half, half, 32, 8, 16, col_major>": ("float16", "float16"),
    "whole<nv_bfloat16, nv_bfloat16, float, 8, 32, 16, row_major>": ("bfloat16", "float32"),
    "whole<float, precision::tf32, float, 16, 16, 8, col_major>": ("float32", "float32"),
    "whole<signed char, signed char, int, 16, 16, 16, row_major>": ("int8", "int32"),
    "whole<signed char, signed char, int, 32, 8, 16, col_major>": ("int8", "int32"),
    "whole<double, double, double, 8, 8, 4, row_major>": ("float64", "float64"),
}

# Where each element goes is spelt as the manual's figures have it, and not as the runtime does.
MMA = r"""
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#define OUT "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define IN "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])
#define SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"

__device__ void keep(const float* d, float (*c)[8]) {
    int group = threadIdx.x / 4, member = threadIdx.x % 4;
    for (int i = 0; i < 4; ++i) c[group + 8 * (i >= 2)][2 * member + i % 2] = d[i];
}

__global__ void staged(const half* x, const half* y, float (*c)[8], int rows) {
    __shared__ __align__(16) half left[16][16], right[16][8];
    int t = threadIdx.x;
    __pipeline_memcpy_async(&left[t / 2][t % 2 * 8], x + 8 * t, 16, t / 2 < rows ? 0 : 16);
    __pipeline_memcpy_async(&right[t / 2][t % 2 * 4], y + 4 * t, 8);
    __pipeline_commit(), __pipeline_wait_prior(0), __syncthreads();
    unsigned a[4], b[2];
    float d[4] = {};
    asm("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
        : "r"(unsigned(__cvta_generic_to_shared(&left[t % 16][t / 16 * 8]))));
    asm("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {%0, %1}, [%2];"
        : "=r"(b[0]), "=r"(b[1]) : "l"(right[t % 16]));
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" SHAPE : OUT : IN);
    keep(d, c);
}

__global__ void tiny(const float (*x)[32], const float (*y)[8], float (*c)[8]) {
    int group = threadIdx.x / 4, member = threadIdx.x % 4;
    unsigned a[4] = {}, b[2] = {};
    float d[4] = {};
    for (int i = 0; i < 16; ++i) {
        bool is_upper = i < 4 || (i >= 8 && i < 12);
        float value = x[group + 8 * !is_upper][4 * member + i % 4 + 16 * (i >= 8)];
        a[i / 4] |= __nv_fp8_e4m3(value).__x << i % 4 * 8;
    }
    for (int i = 0; i < 8; ++i)
        b[i / 4] |= __nv_fp8_e5m2(y[4 * member + i % 4 + 16 * (i >= 4)][group]).__x << i % 4 * 8;
    asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32" SHAPE : OUT : IN);
    keep(d, c);
}
"""

CUB = r"""
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>

__global__ void sorted_sums(int (*x)[4], int* totals) {
    using Sort = cub::BlockRadixSort<int, 128, 4>;
    using Scan = cub::BlockScan<int, 128>;
    using Reduce = cub::WarpReduce<int>;
    __shared__ union { Sort::TempStorage sort; Scan::TempStorage scan; } room;
    __shared__ Reduce::TempStorage rooms[4];
    int t = threadIdx.x, own[4] = {x[t][0], x[t][1], x[t][2], x[t][3]};
    int total = Reduce(rooms[t / 32]).Sum(own[0]);
    if (t % 32 == 0) totals[t / 32] = total;
    Sort(room.sort).Sort(own);
    __syncthreads();
    Scan(room.scan).InclusiveSum(own, own);
    for (int i = 0; i < 4; ++i) x[t][i] = own[i];
}
"""


@pytest.fixture(params=[False, True], ids=["plain", "checked"])
def sched(request):
    with ss.Scheduler("cpu", check=request.param) as sched:
        yield sched


def small(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape)


def after(sched, kernel, *args, block=32):
    args = [sched.to_device(one) if isinstance(one, np.ndarray) else one for one in args]
    ss.block(sched.launch(kernel, *args, grid=1, block=block))
    return [ss.block(sched.to_host(one)) for one in args if isinstance(one, ss.Array)]


def test_whole_fragments_of_each_type_shape_and_order_multiply(sched):
    module = ss.block(sched.compile_module(WMMA, WHOLE))
    for name, (factor, total) in WHOLE.items():
        m, n, k = map(int, name.split(", ")[3:6])
        a, b, c = small(m, k), small(k, n, seed=1), small(m, n, seed=2)
        stored = b.T.copy() if "col_major" in name else b
        found = after(sched, module[name], a.astype(factor), stored.astype(factor), c.astype(total))
        np.testing.assert_array_equal(found[2].reshape(n, m).T, 2 * (a @ b + c), name)


def test_copies_row_loads_and_products_put_each_element_where_the_manual_says(sched):
    module, c = ss.block(sched.compile_module(MMA, ["staged", "tiny"])), np.zeros((16, 8), "f4")
    a, b = small(16, 16), small(16, 8, seed=1)
    found = after(sched, module["staged"], a.astype("f2"), b.astype("f2"), c, 13)[2]
    np.testing.assert_array_equal(found, (a * (np.arange(16) < 13)[:, None]) @ b)
    a, b = np.float32(small(16, 32) * 1.3), np.float32(small(32, 8, seed=1) * 0.7)
    rounded = a.astype(ml_dtypes.float8_e4m3fn).astype("f8") @ b.astype(
        ml_dtypes.float8_e5m2
    ).astype("f8")
    np.testing.assert_array_equal(after(sched, module["tiny"], a, b, c)[2], rounded)


def test_cub_sorts_scans_and_reduces(sched):
    x = np.random.default_rng(0).integers(-9999, 9999, (128, 4), "int32")
    kernel = ss.block(sched.compile(CUB, "sorted_sums"))
    sums, totals = after(sched, kernel, x, np.zeros(4, "int32"), block=128)
    np.testing.assert_array_equal(sums.ravel(), np.sort(x, None).cumsum())
    np.testing.assert_array_equal(totals, x[:, 0].reshape(4, 32).sum(1))
