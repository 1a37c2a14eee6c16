"""Find the edges in a folder of images, with several images in flight.

While the device blurs one image, the next is being decoded and the last one saved.
An image that cannot be read is named and skipped, and the exit status is then 1.
"""

import argparse
import importlib.resources
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

import streamsched as ss

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp",
}  # fmt: skip
TILE = 16

SOURCE = """
constexpr int TILE = 16, RADIUS = 2, SIDE = TILE + 2 * RADIUS;

// Past its border, an image repeats the nearest pixel.
__device__ float pixel(const float* image, int x, int y, int width, int height) {
    return image[(size_t)min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)];
}

__global__ void blur(float* out, const float* image, int width, int height) {
    __shared__ float tile[SIDE][SIDE];
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int row = threadIdx.y; row < SIDE; row += TILE)
        for (int col = threadIdx.x; col < SIDE; col += TILE)
            tile[row][col] = pixel(image, left + col - RADIUS, top + row - RADIUS, width, height);
    __syncthreads();

    const float taps[] = {1, 4, 6, 4, 1};
    float sum = 0;
    for (int row = 0; row <= 2 * RADIUS; row++)
        for (int col = 0; col <= 2 * RADIUS; col++)
            sum += taps[row] * taps[col] * tile[threadIdx.y + row][threadIdx.x + col];
    int x = left + threadIdx.x, y = top + threadIdx.y;
    if (x < width && y < height) out[(size_t)y * width + x] = sum / 256;
}

__global__ void sobel(unsigned char* out, const float* image, int width, int height) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    if (x >= width || y >= height) return;
    auto at = [&](int dx, int dy) { return pixel(image, x + dx, y + dy, width, height); };
    float across = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1);
    float down = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1);
    out[(size_t)y * width + x] = fminf(sqrtf(across * across + down * down), 1) * 255 + 0.5f;
}
"""

# The same kernels for WebGPU. Arguments follow the binding numbers that each one uses.
WGSL = """
const TILE = 16;
const RADIUS = 2;
const SIDE = TILE + 2 * RADIUS;

@group(0) @binding(0) var<storage, read_write> blurred: array<f32>;
@group(0) @binding(0) var<storage, read_write> edges: array<u32>;
@group(0) @binding(1) var<storage, read> image: array<f32>;
@group(0) @binding(2) var<uniform> width: i32;
@group(0) @binding(3) var<uniform> height: i32;
var<workgroup> tile: array<array<f32, SIDE>, SIDE>;

fn pixel(x: i32, y: i32) -> f32 {
    return image[clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)];
}

@compute @workgroup_size(TILE, TILE)
fn blur(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_id) thread: vec3u) {
    let corner = vec2i(block.xy) * TILE;
    let own = vec2i(thread.xy);
    for (var row = own.y; row < SIDE; row += TILE) {
        for (var col = own.x; col < SIDE; col += TILE) {
            tile[row][col] = pixel(corner.x + col - RADIUS, corner.y + row - RADIUS);
        }
    }
    workgroupBarrier();

    let taps = array(1.0, 4.0, 6.0, 4.0, 1.0);
    var sum = 0.0;
    for (var row = 0; row <= 2 * RADIUS; row++) {
        for (var col = 0; col <= 2 * RADIUS; col++) {
            sum += taps[row] * taps[col] * tile[own.y + row][own.x + col];
        }
    }
    let at = corner + own;
    if at.x < width && at.y < height { blurred[at.y * width + at.x] = sum / 256; }
}

fn gradient(index: i32) -> f32 {
    let x = index % width;
    let y = index / width;
    let rising = pixel(x + 1, y - 1) - pixel(x - 1, y + 1);
    let falling = pixel(x + 1, y + 1) - pixel(x - 1, y - 1);
    let across = falling + rising + 2 * (pixel(x + 1, y) - pixel(x - 1, y));
    let down = falling - rising + 2 * (pixel(x, y + 1) - pixel(x, y - 1));
    return length(vec2(across, down));
}

// WGSL cannot store a byte, so every fourth thread makes a word of four pixels.
@compute @workgroup_size(TILE, TILE)
fn sobel(@builtin(global_invocation_id) id: vec3u) {
    let i = i32(id.y) * width + i32(id.x);
    if i32(id.x) < width && i32(id.y) < height && i % 4 == 0 {
        let four = vec4(gradient(i), gradient(i + 1), gradient(i + 2), gradient(i + 3));
        edges[i / 4] = pack4x8unorm(four);
    }
}
"""


class Job(NamedTuple):
    source: Path
    target: Path


async def find_edges(
    sched: ss.Scheduler, jobs: Sequence[Job], on_saved: Callable[[], object] = lambda: None
) -> list[str]:
    """Write each job's PNG. Return a complaint for each image that could not be read."""
    webgpu = sched.current_device.backend == "webgpu"
    kernels = await sched.compile_module(WGSL if webgpu else SOURCE, ["blur", "sobel"])
    complaints = []

    def decoded() -> Iterator[tuple[NDArray[np.float32], Path]]:
        for source, target in jobs:
            try:
                pixels = read_grey(source)
            except UnidentifiedImageError:
                complaints.append(f"skipped {source}: damaged, or in a format that Pillow lacks")
            except Exception as error:  # Pillow's decoders raise many kinds.
                complaints.append(f"skipped {source}: {error}")
            else:
                yield pixels, target

    def step(image: ss.Array, target: Path) -> tuple[ss.Array, Path]:
        height, width = image.shape
        grid, block = (-(-width // TILE), -(-height // TILE)), (TILE, TILE)
        smooth = sched.empty(image.shape, "float32")
        words = sched.empty(-(-image.size // 4), "uint32")
        edges = words.view("uint8")[: image.size].reshape(image.shape)
        out = words if webgpu else edges
        sched.launch(kernels["blur"], smooth, image, width, height, grid=grid, block=block)
        sched.launch(kernels["sobel"], out, smooth, width, height, grid=grid, block=block)
        return edges, target

    async with sched.pipeline(step, decoded(), depth=4) as results:
        async for edges, target in results:
            await anyio.to_thread.run_sync(Image.fromarray(edges).save, target)
            on_saved()
    return complaints


def read_grey(path: Path) -> NDArray[np.float32]:
    """Return an image as a viewer shows it, upright and on white, from 0 for black to 1."""
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is stored sideways.
    with path.open("rb") as file, Image.open(file) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # Converting would clip these to 8 bits.
        pixels = np.nan_to_num(np.array(image, np.float32), posinf=0, neginf=0)
        return pixels / np.float32(max(1 if image.mode == "F" else 65535, pixels.max()))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("L"), np.float32) / np.float32(255)


def plan(folder: Path | None, out: Path) -> list[Job]:
    """Make the folder `out`, and name a PNG in it for each image."""
    # The other files that scikit-image ships are test patterns for its own readers.
    suffixes = SUFFIXES if folder else {".jpg", ".png"}
    folder = folder or Path(str(importlib.resources.files("skimage") / "data"))
    sources = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
    ]
    if not sources:
        raise ValueError(f"{folder} has no images; they end in {', '.join(sorted(suffixes))}")
    out.mkdir(parents=True, exist_ok=True)
    if out.samefile(folder):
        raise ValueError(f"the results would overwrite the images in {folder}; change --out")

    # Some file systems ignore case, and a link can make a file in `out` one of the inputs.
    stems = Counter(path.stem.casefold() for path in sources)
    inputs = {identity(path) for path in sources}
    taken = {path.name.casefold() for path in out.glob("*") if identity(path) in inputs}
    jobs = []
    for path in sources:
        stem = path.stem if stems[path.stem.casefold()] == 1 else f"{path.stem}-{path.suffix[1:]}"
        while f"{stem}.png".casefold() in taken:
            stem += "_"
        taken.add(f"{stem}.png".casefold())
        jobs.append(Job(path, out / f"{stem}.png"))
    return jobs


def identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def report(jobs: Sequence[Job], complaints: Sequence[str], where: object) -> int:
    """Print the outcome, and return the exit status."""
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    written = len(jobs) - len(complaints)
    print(f"{written} of {len(jobs)} images written to {jobs[0].target.parent}, on {where}")
    return 1 if complaints else 0


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="default: scikit-image's photographs")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where the PNGs go")
    return parser


async def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--device", default="auto", help="such as cuda:1, cpu or webgpu")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="a timeline, .svg or .json")
    args = parser.parse_args()
    if args.trace and args.trace.suffix.lower() not in (".json", ".svg"):
        parser.error(f"--trace takes a .svg or .json file, not {args.trace}")
    try:
        jobs = plan(args.folder, args.out)
        async with ss.Scheduler(args.device, trace=bool(args.trace)) as sched:
            with tqdm(total=len(jobs), unit="image", disable=None) as bar:
                complaints = await find_edges(sched, jobs, bar.update)
        if args.trace:
            args.trace.parent.mkdir(parents=True, exist_ok=True)
            sched.trace.save(args.trace)
    except (OSError, ValueError, ss.Error) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return report(jobs, complaints, sched.current_device)


if __name__ == "__main__":
    sys.exit(anyio.run(main))
