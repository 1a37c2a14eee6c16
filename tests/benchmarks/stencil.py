"""A kernel with shared memory on the CPU device, against PoCL."""

from __future__ import annotations

import importlib
import time
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from streamsched import Scheduler
from streamsched._bench.bench import Bench
from streamsched._bench.measure import Contender, Figures, Skip, expect, medians, microseconds_since

_TILE: Final = 16

# One body for both languages: the mean of each 3 x 3 neighbourhood, from a tile with a halo.
_STENCIL: Final = """
KERNEL void stencil(GLOBAL const float* in, GLOBAL float* out, int n) {
    SHARED float tile[TILE + 2][TILE + 2];
    int x = THREAD_X, y = THREAD_Y, left = BLOCK_X * TILE, top = BLOCK_Y * TILE;
    for (int row = y; row < TILE + 2; row += TILE)
        for (int column = x; column < TILE + 2; column += TILE)
            tile[row][column] = in[(top + row) * (n + 2) + left + column];
    BARRIER;
    float sum = 0;
    for (int row = 0; row < 3; row++)
        for (int column = 0; column < 3; column++) sum += tile[y + row][x + column];
    out[(top + y) * n + left + x] = sum / 9;
}"""
_DIALECTS: Final = {
    "KERNEL": ("__global__", "__kernel"),
    "GLOBAL": ("", "__global"),
    "SHARED": ("__shared__", "__local"),
    "BARRIER": ("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"),
    "THREAD_X": ("threadIdx.x", "get_local_id(0)"),
    "THREAD_Y": ("threadIdx.y", "get_local_id(1)"),
    "BLOCK_X": ("blockIdx.x", "get_group_id(0)"),
    "BLOCK_Y": ("blockIdx.y", "get_group_id(1)"),
    "TILE": (str(_TILE), str(_TILE)),
}
_CUDA: Final = 0
_OPENCL: Final = 1


async def stencil(bench: Bench) -> Figures:
    n, rounds = bench.size(2048, 256), bench.size(11, 1)
    image = np.random.default_rng(0).random((n + 2, n + 2), "float32")
    expected = sum(image[i : i + n, j : j + n] for i in range(3) for j in range(3)) / 9
    async with Scheduler("cpu") as sched:
        kernel = await sched.compile(_stencil_source(_CUDA), "stencil")
        x, y = sched.to_device(image), sched.empty((n, n), "float32")

        async def ours() -> float:
            start = time.perf_counter()
            await sched.launch(kernel, x, y, n, grid=(n // _TILE,) * 2, block=(_TILE,) * 2)
            return microseconds_since(start) / 1000

        await ours()
        expect(np.allclose(await sched.to_host(y), expected), "the stencil on the CPU")
        try:
            pocl = _pocl_stencil(image, np.asarray(expected))
        except Skip as reason:
            return Figures("ms", (await medians(rounds, ours))[0], skipped=str(reason))
        our_time, peer_time = await medians(rounds, ours, pocl)
    return Figures("ms", our_time, peer_time, details={"side": n})


def _stencil_source(dialect: int) -> str:
    source = _STENCIL
    for word, spellings in _DIALECTS.items():
        source = source.replace(word, spellings[dialect])
    return source


def _pocl_stencil(image: NDArray[Any], expected: NDArray[Any]) -> Contender:
    try:
        cl: Any = importlib.import_module("pyopencl")
    except ImportError:
        raise Skip("the peer is not installed: pip install pyopencl") from None
    try:
        platform = next(one for one in cl.get_platforms() if "Portable" in one.name)
        context = cl.Context(platform.get_devices(cl.device_type.CPU)[:1])
    except (cl.Error, StopIteration):
        raise Skip("PoCL is not installed: apt install pocl-opencl-icd") from None
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, _stencil_source(_OPENCL)).build(), "stencil")
    x = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=image)
    y = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, expected.nbytes)

    def run() -> float:
        start = time.perf_counter()
        kernel(queue, expected.shape, (_TILE, _TILE), x, y, np.int32(len(expected))).wait()
        return microseconds_since(start) / 1000

    async def contender() -> float:
        return run()

    run()
    result = np.empty_like(expected)
    cl.enqueue_copy(queue, result, y)
    expect(np.allclose(result, expected), "the stencil on PoCL")
    return contender
