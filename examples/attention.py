"""Causal attention with rotary positions: a CUDA C++ kernel and a Triton kernel in one task graph.

Each head is uploaded, rotated, attended to and downloaded. Nothing orders the heads, so they
overlap. Within a head the Triton kernel follows both rotations, because it loads what they wrote.
"""

import argparse

import anyio
import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

import streamsched as ss

SOURCE = """
// A block for each token, and a thread for each pair of its features.
__global__ void rotate(float2* x) {
    float angle = blockIdx.x * powf(10000.0f, -(float)threadIdx.x / blockDim.x);
    float s = sinf(angle), c = cosf(angle);
    float2& pair = x[blockIdx.x * blockDim.x + threadIdx.x];
    pair = make_float2(c * pair.x - s * pair.y, s * pair.x + c * pair.y);
}
"""
WIDTH = 32
Floats = NDArray[np.float32]


@triton.autotune([triton.Config({"TILE": tile}) for tile in (32, 16)], key=["tokens"])
@triton.jit
def attend(out, q, k, v, tokens, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """A tile of queries goes through the keys so far, and keeps a running softmax."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    features = tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + rows * WIDTH + features, rows < tokens, 0.0) * scale
    peak = tl.full((TILE, 1), -float("inf"), tl.float32)
    total = tl.zeros((TILE, 1), tl.float32)
    mixed = tl.zeros((TILE, WIDTH), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        others = first + tl.arange(0, TILE)[:, None]
        keys = tl.load(k + others * WIDTH + features, others < tokens, 0.0)
        values = tl.load(v + others * WIDTH + features, others < tokens, 0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee")
        scores = tl.where(tl.trans(others) <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        total = total * fade + tl.sum(weights, 1, keep_dims=True)
        mixed = mixed * fade + tl.dot(weights, values, input_precision="ieee")
        peak = higher
    tl.store(out + rows * WIDTH + features, mixed / total, rows < tokens)


async def attention(sched: ss.Scheduler, q: Floats, k: Floats, v: Floats) -> Floats:
    """Each array is heads by tokens by `WIDTH`."""
    rotate = await sched.compile(SOURCE, "rotate")
    result, tokens = np.empty_like(q), q.shape[1]
    with sched.group() as heads:
        for head in range(len(q)):
            queries, keys, values = (sched.to_device(x[head]) for x in (q, k, v))
            out = sched.empty(queries.shape, "float32")
            for x in (queries, keys):
                sched.launch(rotate, x, grid=tokens, block=WIDTH // 2)
            sched.launch(
                attend, out, queries, keys, values, tokens, WIDTH**-0.5,
                grid=lambda meta: triton.cdiv(tokens, meta["TILE"]), kwargs={"WIDTH": WIDTH},
            )  # fmt: skip
            sched.copy(result[head], out)
    await heads
    return result


def with_numpy(q: Floats, k: Floats, v: Floats) -> NDArray[np.float64]:
    tokens = q.shape[1]
    turns = np.exp(1j * np.outer(range(tokens), 10000 ** -(np.arange(0, WIDTH, 2) / WIDTH)))
    queries, keys = ((x.view(np.complex64) * turns).view(np.float64) for x in (q, k))
    scores = np.where(np.tri(tokens), queries @ keys.mT / WIDTH**0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return weights / weights.sum(axis=2, keepdims=True) @ v


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--tokens", type=int, default=100)
    args = parser.parse_args()
    if args.heads < 1 or args.tokens < 1:
        parser.error("--heads and --tokens must be at least 1")

    shape = 3, args.heads, args.tokens, WIDTH
    q, k, v = np.random.default_rng(0).standard_normal(shape, np.float32)
    async with ss.Scheduler() as sched:
        result = await attention(sched, q, k, v)
    error = np.abs(result - with_numpy(q, k, v)).max()
    print(f"{args.heads} heads on {sched.current_device}, within {error:.0e} of NumPy")
    if not error < 1e-3:
        raise SystemExit("that is too far")


if __name__ == "__main__":
    anyio.run(main)
