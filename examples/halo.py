"""Heat flow in a plate that is split over two devices.

Each step first updates the rows along the cut. Their exchange then overlaps the update of the
other rows, because the two touch different bytes. Nothing here names a stream or an event.
"""

import argparse

import anyio
import numpy as np
from numpy.typing import NDArray

import streamsched as ss

SOURCE = """
// `old` has one more row than `out` at each end. The first and last columns keep their heat.
__global__ void heat(float* out, const float* old, int width) {
    int x = blockIdx.y * blockDim.x + threadIdx.x;
    if (x < 1 || x >= width - 1) return;
    size_t i = (size_t)blockIdx.x * width + x;
    const float* here = old + i + width;
    out[i] = *here + 0.2f * (here[-1] + here[1] + here[-width] + here[width] - 4 * *here);
}
"""


async def diffuse(
    sched: ss.Scheduler, plate: NDArray[np.float32], steps: int
) -> NDArray[np.float32]:
    """Return a plate of at least four rows after some steps, with its border held constant."""
    heat = await sched.compile(SOURCE, "heat")
    cut, width = len(plate) // 2, plate.shape[1]

    def update(new: ss.Array, old: ss.Array, start: int, stop: int) -> None:
        grid = (stop - start, -(-width // 128))
        sched.launch(heat, new[start:stop], old[start - 1 : stop + 1], width, grid=grid, block=128)

    # Each half also holds a copy of its neighbour's nearest row: the halo.
    with sched.on(sched.devices[0]):
        top, new_top = (sched.to_device(plate[: cut + 1]) for _ in range(2))
    with sched.on(sched.devices[1]):
        bottom, new_bottom = (sched.to_device(plate[cut - 1 :]) for _ in range(2))

    for _ in range(steps):
        await sched.wait_for_capacity()
        update(new_top, top, cut - 1, cut)
        update(new_bottom, bottom, 1, 2)
        sched.copy(new_bottom[0], new_top[-2], name="halo down")
        sched.copy(new_top[-1], new_bottom[1], name="halo up")
        update(new_top, top, 1, cut - 1)
        update(new_bottom, bottom, 2, len(bottom) - 1)
        top, new_top, bottom, new_bottom = new_top, top, new_bottom, bottom

    result = np.empty_like(plate)
    await sched.copy([result[:cut], result[cut:]], [top[:-1], bottom[1:]])
    return result


def two_devices() -> list[str]:
    found = ss.devices()
    alike = [str(device) for device in found if device.backend == found[0].backend]
    return alike[:2] if len(alike) > 1 else ["cpu:0", "cpu:1"]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="rows and columns")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--devices", nargs=2, help="default: two GPUs, else cpu:0 cpu:1")
    args = parser.parse_args()
    if args.size < 4 or args.steps < 0:
        parser.error("--size must be at least 4, and --steps at least 0")

    plate = np.zeros((args.size, args.size), np.float32)
    plate[:, 0] = 100
    devices = args.devices or two_devices()
    async with ss.Scheduler(devices) as sched:
        plate = await diffuse(sched, plate, args.steps)
    print(f"mean heat {plate.mean():.4f} after {args.steps} steps on {' and '.join(devices)}")


if __name__ == "__main__":
    anyio.run(main)
