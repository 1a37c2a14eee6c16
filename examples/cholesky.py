"""A tiled Cholesky factorisation of a matrix that the devices cannot hold, as a textbook's loop.

No dependency and no transfer is spelled out. `const` in the kernels' parameters says which tiles
they only read. From that the scheduler finds the tasks that can run side by side, and through the
mirror it fetches each tile to the device that needs it, and evicts others to make room.
"""

import argparse

import anyio
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

import streamsched as ss

TILE = 32

SOURCE = """
constexpr int N = 32;  // A tile has N by N elements, and thread i owns row i.

// a = the lower triangular l with l l' = a
__global__ void factor(double* a) {
    int i = threadIdx.x;
    for (int k = 0; k < N; k++) {
        if (i == k) a[k * N + k] = sqrt(a[k * N + k]);
        __syncthreads();
        if (i > k) a[i * N + k] /= a[k * N + k];
        __syncthreads();
        for (int j = k + 1; j <= i; j++) a[i * N + j] -= a[i * N + k] * a[j * N + k];
    }
}

// a = a inverse(l')
__global__ void solve(double* a, const double* l) {
    double* row = a + threadIdx.x * N;
    for (int j = 0; j < N; j++) {
        for (int k = 0; k < j; k++) row[j] -= row[k] * l[j * N + k];
        row[j] /= l[j * N + j];
    }
}

// c -= a b'
__global__ void update(double* c, const double* a, const double* b) {
    int i = threadIdx.x;
    for (int j = 0; j < N; j++)
        for (int k = 0; k < N; k++) c[i * N + j] -= a[i * N + k] * b[j * N + k];
}
"""


async def cholesky(sched: ss.Scheduler, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the lower triangular factor of a symmetric positive definite matrix."""
    kernels = await sched.compile_module(SOURCE, ["factor", "solve", "update"])

    def run(name: str, row: int, *tiles: ss.Mirror) -> None:
        with sched.on(sched.devices[row % len(sched.devices)]):  # Rows are dealt out in turn.
            sched.launch(kernels[name], *tiles, grid=1, block=TILE)

    n = len(matrix)
    count = -(-n // TILE)
    padded = np.eye(count * TILE)
    padded[:n, :n] = matrix
    a = sched.mirror(padded.reshape(count, TILE, count, TILE).swapaxes(1, 2))

    for k in range(count):
        run("factor", k, a[k, k])
        for i in range(k + 1, count):
            await sched.wait_for_capacity()
            run("solve", i, a[i, k], a[k, k])
            for j in range(k + 1, i + 1):
                run("update", i, a[i, j], a[i, k], a[j, k])

    await a.flush()
    if not (padded.diagonal() > 0).all():
        raise ValueError("the matrix is not positive definite")
    return np.tril(padded[:n, :n])


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="rows and columns")
    parser.add_argument("--devices", nargs="+", default="auto", help="such as cuda:0 cuda:1")
    args = parser.parse_args()
    if (n := args.size) < 1:
        parser.error("--size must be at least 1")

    root = np.random.default_rng(0).standard_normal((n, n))
    matrix = root @ root.T + n * np.eye(n)
    limit = max(matrix.nbytes // 4, 3 * 8 * TILE**2)  # A task needs its three tiles.
    async with ss.Scheduler(args.devices, memory_limit=limit) as sched:
        factor = await cholesky(sched, matrix)
    devices = " and ".join(map(str, sched.devices))
    print(f"{sched.statistics().submitted} tasks on {devices}")
    print(f"{matrix.nbytes:,} bytes through {limit:,} on each")
    difference = abs(factor - scipy.linalg.cholesky(matrix, lower=True)).max()
    print(f"largest difference from SciPy: {difference:.1e}")


if __name__ == "__main__":
    anyio.run(main)
