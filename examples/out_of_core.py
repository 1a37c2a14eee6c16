"""Apply sign(x) * log(1 + |x|) to a .npy file of any size, through a mirror of its memory map.

The loop names chunks of the file as if they were on the device. The scheduler uploads each, and
writes it back once it needs the room, so the file may be far larger than `memory_limit`.
"""

import argparse
from pathlib import Path

import anyio
import numpy as np

import streamsched as ss

SOURCE = """
template <typename T>
__global__ void compress(T* x, size_t n) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = copysign(log1p(fabs(x[i])), x[i]);
}
"""


async def compress_file(sched: ss.Scheduler, source: Path, target: Path, chunk: int) -> None:
    """`chunk` counts elements. The result is float32, or float64 where the input needs it."""
    data = np.lib.format.open_memmap(source, "r")
    if data.dtype.kind not in "biuf":
        raise ValueError(f"{source} holds {data.dtype}, not real numbers")
    if target.exists() and target.samefile(source):
        raise ValueError(f"the result would overwrite {source}; name another file")
    dtype, ctype = ("float32", "float") if np.can_cast(data.dtype, "f4") else ("float64", "double")
    kernel = await sched.compile(SOURCE, f"compress<{ctype}>")
    result = np.lib.format.open_memmap(target, "w+", dtype, data.shape, data.flags.fnc)

    # In the order of the file, so that these are views and the disk is read from end to end.
    flat_data, flat_result = data.ravel("K"), result.ravel("K")
    mirror = sched.mirror(flat_result)
    for start in range(0, data.size, chunk):
        await sched.wait_for_capacity()
        part = slice(start, start + chunk)
        x = mirror[part]
        sched.copy(x, flat_data[part].astype(dtype, copy=False))
        sched.launch(kernel, x, x.size, grid=-(-x.size // 256), block=256)
    await mirror.flush()
    await anyio.to_thread.run_sync(result.flush)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the .npy file to read")
    parser.add_argument("target", type=Path, help="the .npy file to write")
    parser.add_argument("--chunk", type=int, default=1 << 22, help="elements in each chunk")
    args = parser.parse_args()
    if args.chunk < 1:
        parser.error("--chunk must be at least 1")
    async with ss.Scheduler(memory_limit=max(4 * 8 * args.chunk, 1 << 20)) as sched:
        try:
            await compress_file(sched, args.source, args.target, args.chunk)
        except (OSError, ValueError) as error:
            parser.exit(2, f"{parser.prog}: cannot convert {args.source}: {error}\n")
        peak = sched.memory_statistics().peak / 2**20
        print(f"wrote {args.target}, using at most {peak:.1f} MiB of {sched.current_device}")


if __name__ == "__main__":
    anyio.run(main)
