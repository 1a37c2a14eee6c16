"""CUDA C++ gives a GPU's results on the CPU, whichever compiler builds it."""

import numpy as np
import pytest

from streamsched._backends.cpu import abi
from streamsched._errors import DeviceLostError

from ..support import require_module
from .host import launch, load_with, run, view

SOURCE = r"""
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cstdint>
#include <limits>
#include <math_constants.h>

#define ALL 0xffffffff
__device__ int flat() {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x
        + threadIdx.x;
}

extern "C" __global__ void place(int* out) { out[flat()] += flat(); }

__global__ void place_twice(int* out) {
    int* before = new int(flat());
    __syncthreads();
    out[*before] += flat();
    delete before;
}

__global__ void last_threads(unsigned* out, unsigned first) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (blockIdx.x + 3 >= gridDim.x) out[i - first] = i;
}

template <class T, int N>
__global__ void __launch_bounds__(N, 2) total(const T* __restrict__ x, T* out) {
    static __shared__ T partial[N];
    partial[threadIdx.x] = x[flat()];
    #pragma unroll
    for (int step = N / 2; step; step >>= 1) {
        __syncthreads();
        if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
    }
    if (threadIdx.x == 0) atomicAdd(out, partial[0]);
}

extern __shared__ unsigned char raw[];
__device__ int* as_ints() { return reinterpret_cast<int*>(raw); }
__global__ void reverse(int* x) {
    extern __shared__ __align__(16) int same[];
    same[threadIdx.x] = x[flat()];
    __syncthreads();
    x[flat()] = as_ints()[blockDim.x - 1 - threadIdx.x];
}

__global__ void vote(int* out) {
    if (threadIdx.x < 3 || threadIdx.x > 89) return;
    int* mine = out + 4 * threadIdx.x;
    mine[0] = __syncthreads_count(threadIdx.x % 2);
    mine[1] = __syncthreads_and(threadIdx.x != 50);
    mine[2] = __syncthreads_and(1);
    mine[3] = __syncthreads_or(threadIdx.x == 50);
}

__global__ void shuffle(long long* out) {
    int t = threadIdx.x;
    long long* mine = out + 9 * t;
    mine[0] = __shfl_sync(ALL, t, 3, 8);
    mine[1] = __shfl_up_sync(ALL, t, 2);
    mine[2] = __shfl_down_sync(ALL, t + 0.5, 5, 16);
    mine[3] = __shfl_xor_sync(ALL, (long long)t << 40, 1) >> 40;
    mine[4] = __ballot_sync(ALL, t % 4 == 0);
    mine[5] = __any_sync(ALL, t == 40) + 2 * __all_sync(ALL, t < 40);
    mine[6] = __match_any_sync(ALL, t / 16);
    mine[7] = t % 2 ? __reduce_add_sync(0xaaaaaaaa, t) : __reduce_max_sync(0x55555555, t);
    __syncwarp();
    mine[8] = out[9 * (t ^ 1) + 3];
}

__global__ void count(int* i, unsigned* u, double* d) {
    atomicAdd(i, 2), atomicMax(i + 1, flat()), atomicMin(i + 2, -flat());
    atomicInc(u, 99), atomicOr(u + 1, 1u << flat() % 20), atomicAdd_system(d, 0.5);
    while (atomicCAS(i + 3, 0, 1)) {}
    __threadfence();
    *(volatile int*)(i + 4) += 1;
    __threadfence();
    atomicExch(i + 3, 0);
}

__global__ void relay(int* out) {
    __shared__ volatile int turn;
    if (threadIdx.x == 0) turn = blockDim.x - 1;
    __syncthreads();
    while (turn != threadIdx.x) {}
    out[threadIdx.x] = blockDim.x - turn;
    turn = turn - 1;
}

__global__ void lockstep(int* out) {
    __shared__ int storage[64];
    volatile int* s = storage;
    int t = threadIdx.x;
    s[t] = out[t];
    for (int step = 1; step < 32; step *= 2)
        if (t >= step) s[t] += s[t - step];
    out[t] = s[t];
    s[t + 32] = 0;
    for (int step = 16; step; step /= 2) s[t] = s[t] + s[t + step];
    out[32] = s[0];
}

__global__ void meet(int* arrived) {
    atomicAdd(arrived, 1);
    for (;;) if (*(volatile int*)arrived == gridDim.x) break;
}

__global__ void functions(const float* x, double* out) {
    float v = x[flat()];
    double values[] = {
        sinf(v), std::exp(v), rsqrtf(v), pow(v, 2), fminf(v, NAN), max(v, 1.5), sqrt(1. * flat()),
        cospif(v), __saturatef(v), erff(v), __fmul_rn(v, CUDART_PI_F), double(__float2int_rn(v)),
    };
    memcpy(out + 12 * flat(), values, sizeof values);
}

__global__ void bits(uint32_t* out) {
    uint32_t values[] = {
        uint32_t(__popc(0xf0f0)), uint32_t(__clz(0)), uint32_t(__ffs(8)), __brev(6),
        __umulhi(1u << 31, 6), __byte_perm(0x03020100, 0x07060504, 0x0527), __float_as_uint(1),
        uint32_t(__float2int_rz(1e20f)), __float2uint_rz(-5), min(-1, 7u),
        std::numeric_limits<uint16_t>::max(),
    };
    memcpy(out, values, sizeof values);
}

template <class T> __global__ void convert(const float* x, T* narrow, float* wide) {
    narrow[flat()] = x[flat()];
    wide[flat()] = narrow[flat()] * T(3);
}

namespace shapes {
struct Box { char tag; double weight; short size[3]; };
__constant__ float scale[2] = {2, 3};
__device__ int calls, unused[5];
__device__ const int fixed = 9;
__global__ void weigh(char extra, Box box, float4 v, float* out) {
    float2 pair = make_float2(v.x, v.w);
    *out = (extra + box.tag + box.weight + box.size[2] + pair.y) * scale[1] + calls++;
}
}

__global__ void misbehave(int how, int* nowhere) {
    extern __shared__ int forgotten[];
    __syncthreads();
    if (flat() != 70 && how != 3) return;
    if (how == 0) __trap();
    assert(how != 1);
    if (how == 2) *nowhere = 1;
    if (how == 3 && threadIdx.x < 4) __syncwarp();
    if (how == 4) forgotten[0] = 1;
    if (how == 5) printf("thread %d says %s %.1f\n", flat(), "hello", 1.5f);
    __syncthreads();
}
"""

NAMES = (
    *("place", "place_twice", "last_threads", "total<int, 128>", "total<double, 1024>", "reverse"),
    *("vote", "shuffle", "count", "relay", "meet", "functions", "bits", "convert<half>"),
    *("convert<__nv_bfloat16>", "shapes::weigh", "misbehave", "lockstep"),
)


@pytest.fixture(scope="module", params=["system", "ziglang"])
def library(request):
    library = load_with(request.param, SOURCE, *NAMES)
    yield library
    library.unload()


@pytest.fixture
def kernels(library):
    return library.functions


@pytest.mark.parametrize("name", ["place", "place_twice"])
@pytest.mark.parametrize(("grid", "block"), [((7, 11, 13), (5, 3, 2)), ((999, 1, 3), (1, 1, 1))])
def test_every_thread_of_a_grid_runs_once(kernels, name, grid, block):
    out = np.zeros(np.prod(grid) * np.prod(block), "int32")
    run(kernels[name], out, grid=grid, block=block)
    np.testing.assert_array_equal(out, np.arange(out.size))


def test_a_global_index_may_pass_the_largest_int(kernels):
    blocks = 2**31 // 1000 + 2
    first = (blocks - 3) * 1000
    out = np.zeros(3000, "uint32")
    run(kernels["last_threads"], out, first, grid=blocks, block=1000)
    np.testing.assert_array_equal(out, np.arange(first, first + 3000))


@pytest.mark.parametrize(
    ("name", "dtype", "n"), [("total<int, 128>", "i4", 128), ("total<double, 1024>", "f8", 1024)]
)
def test_each_template_instance_has_its_own_shared_memory_and_bounds(kernels, name, dtype, n):
    x, out = np.arange(9 * n, dtype=dtype), np.zeros(1, dtype)
    run(kernels[name], x, out, grid=9, block=n)
    assert out[0] == x.sum()
    assert kernels[name].static_shared_memory == n * x.itemsize
    assert kernels[name].max_threads_per_block == n
    assert kernels["place"].static_shared_memory == 0


def test_all_dynamic_shared_arrays_are_one(kernels):
    x = np.arange(500, dtype="int32").reshape(5, 100)
    expected = x[:, ::-1].copy()
    run(kernels["reverse"], x, grid=5, block=100, shared=400)
    np.testing.assert_array_equal(x, expected)


def test_barriers_count_only_the_threads_that_have_not_exited(kernels):
    out = np.zeros((100, 4), "int32")
    run(kernels["vote"], out, block=100)
    assert (out[3:90] == [44, 0, 1, 1]).all()


def test_warp_functions_follow_their_masks_and_widths(kernels):
    out = np.zeros((64, 9), "int64")
    run(kernels["shuffle"], out, block=64)
    for t, row in enumerate(out.tolist()):
        warp = range(t - t % 32, t - t % 32 + 32)
        assert row == [
            t - t % 8 + 3,
            t - 2 if t % 32 >= 2 else t,
            t + 5 if t % 16 < 11 else t,
            t ^ 1,
            0x11111111,
            2 if t < 32 else 1,
            0xFFFF << (t & 16),
            sum(warp[1::2]) if t % 2 else warp[-2],
            t,
        ]


def test_atomics_lose_no_update(kernels):
    i, u, d = np.zeros(5, "int32"), np.zeros(2, "uint32"), np.zeros(1)
    run(kernels["count"], i, u, d, grid=301, block=250)
    n = 301 * 250
    assert i.tolist() == [2 * n, n - 1, 1 - n, 0, n]
    assert u.tolist() == [n % 100, 2**20 - 1]
    assert d[0] == n / 2


def test_a_thread_may_spin_on_a_later_thread_of_its_block(kernels):
    out = np.zeros(40, "int32")
    run(kernels["relay"], out, block=40)
    np.testing.assert_array_equal(out, np.arange(40, 0, -1))


def test_a_warp_stores_to_a_volatile_array_in_step(kernels):
    out = np.arange(1, 34, dtype="int32")
    sums = out[:32].cumsum()
    run(kernels["lockstep"], out, block=32)
    assert out.tolist() == [*sums, sums.sum()]


def test_a_few_blocks_may_spin_on_each_other_whatever_the_core_count(kernels):
    arrived = np.zeros(1, "int32")
    run(kernels["meet"], arrived, grid=8)
    assert arrived[0] == 8


def test_math_functions_match_numpy(kernels):
    erf = require_module("scipy.special").erf
    x, out = np.linspace(0.25, 4, 16, dtype="float32"), np.zeros((16, 12))
    run(kernels["functions"], x, out, block=16)
    v = x.astype("float64")
    expected = [np.sin(v), np.exp(v), v**-0.5, v**2, v, np.maximum(v, 1.5), np.arange(16) ** 0.5]
    expected += [np.cos(np.pi * v), v.clip(0, 1), erf(v), v * np.pi, np.rint(v)]
    np.testing.assert_allclose(out.T, expected, rtol=1e-6, atol=1e-12)


def test_integer_intrinsics_have_a_gpus_edge_cases(kernels):
    out = np.zeros(11, "uint32")
    run(kernels["bits"], out)
    assert out.tolist() == [8, 32, 4, 3 << 29, 3, 0x050207, 0x3F800000, 2**31 - 1, 0, 7, 65535]


@pytest.mark.parametrize("name", ["half", "__nv_bfloat16"])
def test_narrow_floats_round_to_nearest_even(kernels, name):
    dtype = np.dtype("float16" if name == "half" else require_module("ml_dtypes").bfloat16)
    kernel = kernels[f"convert<{name}>"]
    # Every value of either type, and every tie between two neighbours.
    x = (np.arange(1 << 20, dtype="uint32") << 12).view("float32")
    narrow, wide = np.zeros(x.size, dtype), np.zeros_like(x)
    run(kernel, x, narrow, wide, grid=x.size // 256, block=256)
    assert kernel.parameters[1].dtype == dtype.name
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(narrow.astype("float32"), x.astype(dtype).astype("float32"))
        np.testing.assert_array_equal(wide, (narrow * dtype.type(3)).astype("float32"))


def test_structs_pass_by_value_and_globals_can_be_reached(library):
    layout = np.dtype([("tag", "i1"), ("weight", "f8"), ("size", "i2", 3)], align=True)
    box, out = np.array((-1, 0.5, (0, 0, 10)), layout), np.zeros(1, "float32")
    address, size = library.symbol("shapes::scale")
    assert (view(address, 2, "float32").tolist(), size) == ([2, 3], 8)
    view(address, 2, "float32")[1] = 10
    run(library.functions["shapes::weigh"], 5, box, np.float32([1, 2, 3, 4]), out)
    assert out[0] == 185
    assert view(library.symbol("shapes::calls")[0], 1)[0] == 1
    assert view(library.symbol("shapes::fixed")[0], 1)[0] == 9
    with pytest.raises(ValueError, match=r"'nope'.*shapes::calls.*shapes::unused"):
        library.symbol("nope")


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (0, r"block \(1, 0, 0\): thread \(6, 0, 0\) called __trap\(\), at <source>:\d+"),
        (1, r"<source>:\d+: assert\(how != 1\) failed"),
        (2, "illegal or misaligned address 0x10"),
        (3, "4 threads wait in a warp function"),
        (4, "wrote past its 0 bytes of dynamic shared memory"),
    ],
)
def test_a_fault_ends_the_kernel_and_not_the_process(kernels, how, cause):
    with pytest.raises(DeviceLostError, match=f"misbehave.*{cause}"):
        run(kernels["misbehave"], how, 16, grid=4, block=64)
    run(kernels["misbehave"], -1, 16, grid=4, block=64)


def test_printf_reaches_standard_output(kernels, capfd):
    kernel = kernels["misbehave"]
    kernel.run(launch(kernel, 5, 0, grid=2, block=64), abi.Control())
    assert capfd.readouterr().out == "thread 70 says hello 1.5\n"
