import anyio
import numpy as np

import streamsched as ss

SOURCE = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""


async def main() -> None:
    n = 1 << 20
    async with ss.Scheduler() as sched:  # CUDA, else HIP, else the CPU
        saxpy = await sched.compile(SOURCE, "saxpy")
        x = sched.to_device(np.arange(n, dtype="float32"))
        y = sched.zeros(n, "float32")
        await sched.launch(saxpy, 2.0, x, y, n, grid=n // 256, block=256)
        print(await sched.to_host(y))


anyio.run(main)
