"""Draws the README's timeline on the simulator: `python docs/timeline.py docs/timeline.svg`."""

import sys

import anyio

import streamsched as ss
from streamsched.testing import CostModel, Simulator

SOURCE = """
__global__ void scale(float* y, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
"""
N = 1 << 18
# Each of the three stages takes about 2 ms.
COST = CostModel(upload_bandwidth=5e8, download_bandwidth=5e8, kernel_duration=2e-3)


async def main(path: str) -> None:
    async with ss.Scheduler(Simulator(cost=COST), trace=True) as sched:
        scale = await sched.compile(SOURCE, "scale")
        batches = await sched.pinned((8, N), "float32")
        batches.fill(1)

        def step(x: ss.Array) -> ss.Array:
            y = sched.empty(N, "float32")
            sched.launch(scale, y, x, N, grid=N // 256, block=256)
            return y

        async with sched.pipeline(step, batches, depth=3) as results:
            async for result in results:
                assert (result == 2).all()
    sched.trace.save(path)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
