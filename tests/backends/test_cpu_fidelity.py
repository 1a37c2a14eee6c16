"""Where a host's compiler would part ways with a GPU's, the CPU device follows the GPU."""

import numpy as np
import pytest

from streamsched._errors import DeviceLostError

from .host import load_with, run

SOURCE = r"""
#include <cuda_fp16.h>
#include <cuda_runtime.h>

extern __shared__ int at_file_scope[];

__global__ void addresses(int* out) {
    extern __shared__ __align__(16) unsigned char raw[];
    extern __shared__ int rows[][2], again[];
    int t = threadIdx.x;
    ((int*)&raw)[t] = t + 1;
    __syncthreads();
    out[t] = [=] { return again[3 - t] + 10 * rows[t / 2][t % 2]; }();
    out[t] += 100 * (*&at_file_scope)[t];
}

__global__ void hash(int* x) {
    int h = x[0];
    for (int i = 0; i < x[1]; ++i) h = h * 31 + i;
    x[0] = h, x[1] = x[2] / x[3], x[2] = 1 / (x[3] + 1) != 12345;
}

__global__ void past_the_row(int* x) {
    __shared__ int tile[4][4];
    int own[4][4];
    tile[threadIdx.x / 4][threadIdx.x % 4] = x[threadIdx.x];
    __syncthreads();
    if (threadIdx.x) return;
    for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) own[i][j] = x[4 * i + j];
    int count = x[15] + 1, sums[3] = {};
    for (int i = 0; i < 16; ++i) sums[0] += tile[0][i];
    for (int i = 0; i < count; ++i) sums[1] += own[0][i];
    tile[3][3] = 100;
    sums[2] = tile[0][count - 1];
    tile[3][3] = 0;
    memcpy(x, sums, sizeof sums);
}

__device__ int forgetful(int* x) { *x += 1; }
__global__ void no_return(int* x) {
    for (int i = 0; i < 3; ++i) forgetful(x + i);
    x[3] = 7;
}

__global__ void overloads(int* x) {
    x[0] = __hadd(3, 5), x[1] = __hadd(INT_MAX, INT_MAX), x[2] = __hadd(half(3), half(5));
    x[3] = sizeof __shfl_sync(1, char(1), 0), x[4] = unsigned(half(-3));
}

__global__ void toolkit(int* x) {
#if __CUDACC_VER_MAJOR__ >= 12
    x[0] = 1;
#endif
#if CUDART_VERSION >= 12000
    x[1] = 1;
#endif
#if !defined(__x86_64__) && !defined(__aarch64__) && !defined(__GNUC__)
    x[2] = 1;
#endif
}

__global__ void touch_shared(int index, bool write, int* out) {
    extern __shared__ int dynamic[];
    if (write) dynamic[index] = 1;
    else *out = dynamic[index];
}

template <class T> __global__ void load_at(const char* bytes, int offset, int* out) {
    *(T*)out = *reinterpret_cast<const T*>(bytes + offset);
}

__global__ void cast_own(int* out) {
    __shared__ char odd, tile[32];
    int registers[3] = {1, 2, 3};
    *(int4*)tile = {odd = 4, 5, 6, 7};
    *out = ((int2*)registers)->y + ((int2*)(registers + 1))->y + ((int2*)tile)[1].y;
}
"""

NAMES = (
    *("addresses", "hash", "past_the_row", "no_return", "overloads", "toolkit"),
    *("touch_shared", "load_at<int4>", "load_at<int2>", "load_at<int1>", "cast_own"),
)


@pytest.fixture(scope="module", params=["system", "ziglang"])
def kernels(request):
    library = load_with(request.param, SOURCE, *NAMES)
    yield library.functions
    library.unload()


def after(kernel, values, **shape):
    x = np.array(values, "int32")
    run(kernel, x, **shape)
    return x.tolist()


def test_the_address_of_a_dynamic_shared_array_is_that_of_its_memory(kernels):
    assert after(kernels["addresses"], [0] * 4, block=4, shared=16) == [114, 223, 332, 441]


def test_signed_arithmetic_wraps_and_no_division_traps(kernels):
    expected = 2**31 - 1
    for i in range(9):
        expected = (expected * 31 + i + 2**31) % 2**32 - 2**31
    assert after(kernels["hash"], [2**31 - 1, 9, -(2**31), -1]) == [expected, -(2**31), 1, -1]


def test_an_index_may_run_past_its_row_into_the_next(kernels):
    assert after(kernels["past_the_row"], range(16), block=16)[:3] == [120, 120, 100]


def test_a_function_may_forget_to_return_a_value(kernels):
    assert after(kernels["no_return"], [0] * 4) == [1, 1, 1, 7]


def test_calls_choose_the_overloads_that_they_do_on_a_gpu(kernels):
    assert after(kernels["overloads"], [0] * 5) == [4, 2**31 - 1, 8, 4, 0]


def test_macros_tell_of_a_current_toolkit_and_not_of_the_host(kernels):
    assert after(kernels["toolkit"], [0] * 3) == [1, 1, 1]


@pytest.mark.parametrize(
    ("shared", "index", "write"),
    [(0, 0, False), (0, 100, True), (64, 100, True), (64, 20_000, False), (64, -1, True)],
)
def test_dynamic_shared_memory_ends_where_the_launch_says(kernels, shared, index, write):
    out = np.zeros(1, "int32")
    run(kernels["touch_shared"], abs(index), write, out, shared=4 * abs(index) + 4)
    with pytest.raises(DeviceLostError, match=f"past its {shared} bytes of dynamic shared memory"):
        run(kernels["touch_shared"], index, write, out, shared=shared)


@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_a_misaligned_load_faults(kernels, lanes):
    words, out = np.arange(16, dtype="int32"), np.zeros(4, "int32")
    start, kernel = -words.ctypes.data % 16, kernels[f"load_at<int{lanes}>"]
    run(kernel, words, start + 4 * lanes, out)
    assert out[0] == start // 4 + lanes
    with pytest.raises(DeviceLostError, match=rf"<source>:\d+: misaligned.* of {4 * lanes}"):
        run(kernel, words, start + 2 * lanes, out)


def test_locals_and_shared_arrays_may_be_cast_to_vectors(kernels):
    assert after(kernels["cast_own"], [0]) == [12]
