"""The lanes of a warp keep in step through volatile memory, however that is spelt."""

import numpy as np
import pytest

from .host import load_with, run

SUMS = ("at_file_scope", "by_typedef", "by_cast", "by_auto", "by_pointer", "by_member", "by_call")

SOURCE = r"""
#define SUM(name, setup, add) \
    __global__ void name(int* out) { \
        __shared__ int s[64]; \
        int t = threadIdx.x; \
        setup; \
        v[t] = t, v[t + 32] = 0; \
        for (int d = 16; d; d /= 2) add; \
        out[t] = v[0]; \
    }

volatile __shared__ int v[64];
typedef volatile int* Fresh;
struct Cell { volatile int n; };
__device__ __noinline__ int fetch(const volatile int& x) { return x; }

SUM(at_file_scope, , v[t] += v[t + d])
#define v w
SUM(by_typedef, Fresh v = s, v[t] += v[t + d])
SUM(by_cast, int* v = s, ((volatile int*)s)[t] += ((volatile int*)s)[t + d])
SUM(by_auto, auto v = static_cast<volatile int*>(s), v[t] = v[t] + v[t + d])
SUM(by_pointer, volatile int* v = s; auto p = v + t, *p += p[d])
SUM(by_member, int* v = s; Cell* c = (Cell*)s, c[t].n += c[t + d].n)
SUM(by_call, volatile int* v = s, v[t] += fetch(v[t + d]))

// Eight lanes to a row. Two of them fetch its bounds, and fewer and fewer add up its parts.
__global__ void row_sums(const int* starts, const int* values, int* sums, int rows) {
    __shared__ volatile int bounds[8][2], parts[64];
    int t = threadIdx.x, lane = t % 8, team = t / 8;
    for (int row = blockIdx.x * 8 + team; row < rows; row += gridDim.x * 8) {
        if (lane < 2) bounds[team][lane] = starts[row + lane];
        int sum = 0;
        for (int i = bounds[team][0] + lane; i < bounds[team][1]; i += 8) sum += values[i];
        parts[t] = sum;
        if (lane < 4) parts[t] += parts[t + 4];
        if (lane < 2) parts[t] += parts[t + 2];
        if (lane == 0) sums[row] = parts[t] + parts[t + 1];
    }
}

// Lanes that have nothing to do in a lap must not start the next one early.
#define STEP { int x = s[t]; if (t < d) SKIP; s[t] = x + s[t - d]; }
__global__ void scans(int* out) {
    __shared__ volatile int s[32];
    int t = 31 - threadIdx.x, d, steps[] = {1, 2, 4, 8, 16};
    for (int way = 0; way < 5; ++way) {
        s[t] = t, d = 1;
#define SKIP continue
        if (way == 0) for (; d < 32; d *= 2) STEP
        if (way == 1) for (int d : steps) STEP
        if (way == 2) for (int next = 1; d = next, next *= 2, d < 32;) STEP
        if (way == 3) do STEP while ((d *= 2) < 32);
#undef SKIP
#define SKIP goto skip
        if (way == 4) { again: STEP skip: if ((d *= 2) < 32) goto again; }
        out[32 * way + t] = s[threadIdx.x ^ 31];
    }
}

// Each lane waits for the next, in a loop whose laps are all different.
__global__ void relay(int* out) {
    __shared__ volatile int done[4];
    int t = threadIdx.x;
    done[t] = t == 3;
    __syncthreads();
    for (int tries = 0; t < 3 && !done[t + 1]; ++tries) out[4 + tries % 2] = 0;
    out[t] = t == 3 ? 0 : out[t + 1] + 1;
    done[t] = 1;
}
"""


@pytest.fixture(scope="module", params=["system", "ziglang"])
def library(request):
    library = load_with(request.param, SOURCE, *SUMS, "row_sums", "scans", "relay")
    yield library
    library.unload()


@pytest.mark.parametrize("name", SUMS)
def test_a_warp_sums_through_volatile_memory(library, name):
    out = np.zeros(32, "int32")
    run(library.functions[name], out, block=32)
    assert out.tolist() == [496] * 32


def test_all_lanes_read_what_two_of_them_stored_under_an_if(library):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 40, 100)
    lengths[7] = 20_000  # Long enough to be taken for a spin, if only laps were counted.
    starts = np.concatenate([[0], lengths.cumsum()]).astype("int32")
    values, sums = random.integers(0, 99, starts[-1], "int32"), np.zeros(100, "int32")
    run(library.functions["row_sums"], starts, values, sums, 100, grid=2, block=64)
    assert sums.tolist() == [row.sum() for row in np.split(values, starts[1:-1])]


def test_lanes_meet_at_the_end_of_each_lap_of_any_loop(library):
    out = np.zeros((5, 32), "int32")
    run(library.functions["scans"], out, block=32)
    assert out.tolist() == [np.arange(32).cumsum().tolist()] * 5


def test_a_lane_that_spins_lets_the_rest_of_its_warp_go_on(library):
    out = np.zeros(6, "int32")
    run(library.functions["relay"], out, block=4)
    assert out[:4].tolist() == [3, 2, 1, 0]
