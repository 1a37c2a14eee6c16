"""Times kernels of several shapes on the CPU device. Run it under two builds to compare them.

python tests/benchmarks/cpu_kernels.py [--check]
"""

from __future__ import annotations

import json
import statistics
import sys
import time

import numpy as np

import streamsched as ss

SOURCE = r"""
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int at = 0; at < n; at += 16) {
        left[y][x] = a[row * n + at + x];
        right[y][x] = b[(at + y) * n + column];
        __syncthreads();
        for (int i = 0; i < 16; ++i) sum += left[y][i] * right[i][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// A warp for each row.
__global__ void softmax(const float* x, float* y, int n) {
    int first = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * n, lane = threadIdx.x % 32;
    float top = -INFINITY, sum = 0;
    for (int i = lane; i < n; i += 32) top = fmaxf(top, x[first + i]);
    for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
    for (int i = lane; i < n; i += 32) sum += expf(x[first + i] - top);
    for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
    for (int i = lane; i < n; i += 32) y[first + i] = expf(x[first + i] - top) / sum;
}
"""
VOLATILE = r"""
__global__ void reduction(const float* x, float* sums) {
    __shared__ float parts[256];
    int t = threadIdx.x;
    parts[t] = x[blockIdx.x * 256 + t];
    __syncthreads();
    for (int d = 128; d > 32; d /= 2) {
        if (t < d) parts[t] += parts[t + d];
        __syncthreads();
    }
    volatile float* v = parts;
    if (t < 32)
        for (int d = 32; d; d /= 2) v[t] += v[t + d];
    if (t == 0) sums[blockIdx.x] = v[0];
}
"""


def triton_softmax():
    global tl
    import triton
    import triton.language as tl

    @triton.jit
    def softmax(x, y, n: tl.constexpr):
        at = tl.program_id(0) * n + tl.arange(0, n)
        row = tl.load(x + at)
        powers = tl.exp(row - tl.max(row))
        tl.store(y + at, powers / tl.sum(powers))

    return softmax


def milliseconds(work, rounds=9):
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        ss.block(work())
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def measure(sched):
    host = np.random.default_rng(0).random(1 << 22, "float32")
    x, y = sched.to_device(host), sched.zeros(host.size, "float32")
    module = ss.block(sched.compile_module(SOURCE, ["saxpy", "matmul", "softmax"]))

    def timed(kernel, *args, expected, **shape):
        ss.block(sched.launch(kernel, *args, **shape))
        found = ss.block(sched.to_host(y))[: expected.size]
        np.testing.assert_allclose(found, expected.ravel(), rtol=1e-4)
        return milliseconds(lambda: sched.launch(kernel, *args, **shape))

    def softmax_of(n):
        powers = np.exp(host[: 4096 * n].reshape(4096, n))
        return powers / powers.sum(1, keepdims=True)

    n, square = host.size, host[: 512 * 512].reshape(512, 512)
    yield "saxpy", timed(module["saxpy"], 2, x, y, n, grid=n // 256, block=256, expected=2 * host)
    tiles = {"grid": (32, 32), "block": (16, 16)}
    yield "matmul", timed(module["matmul"], x, x, y, 512, **tiles, expected=square @ square)
    yield (
        "softmax",
        timed(module["softmax"], x, y, 256, grid=512, block=256, expected=softmax_of(256)),
    )
    reduction, sums = (
        ss.block(sched.compile(VOLATILE, "reduction")),
        host.reshape(-1, 256)[:4096].sum(1),
    )
    yield "reduction", timed(reduction, x, y, grid=4096, block=256, expected=sums)
    yield "triton", timed(triton_softmax(), x, y, 512, grid=4096, expected=softmax_of(512))
    small = SOURCE.partition("\n\n")[0]
    yield (
        "compile",
        milliseconds(lambda: sched.compile(small.replace("a *", f"{time.time_ns()} *"), "saxpy")),
    )


if __name__ == "__main__":
    with ss.Scheduler("cpu", check="--check" in sys.argv) as scheduler:
        print(json.dumps({name: round(value, 2) for name, value in measure(scheduler)}))
