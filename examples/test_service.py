"""Tests of GPU code that need no GPU: `pytest examples/test_service.py`.

The `sched` and `simulator` fixtures come with streamsched. Add `--streamsched-device cuda:0` to run
the same file on hardware, where the tests that steer the simulator are skipped.
"""

import anyio
import numpy as np
import pytest
from numpy.typing import ArrayLike, NDArray

import streamsched as ss
from streamsched.testing import Simulator

pytestmark = pytest.mark.anyio

SOURCE = """
__global__ void add(float* total, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) total[i] += x[i];
}

// This one has a bug: it lacks a __syncthreads() between its two lines.
__global__ void reverse(float* x) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = tile[63 - threadIdx.x];
}
"""


class Totals:
    """The code under test: running sums that stay on the device."""

    def __init__(self, sched: ss.Scheduler, kernel: ss.Kernel, size: int) -> None:
        self._sched = sched
        self._kernel = kernel
        self._total = sched.zeros(size, "float32")

    async def add(self, values: ArrayLike) -> NDArray[np.float32]:
        """Add a vector, and return the sums so far."""
        sched, n = self._sched, self._total.size
        x = sched.to_device(np.asarray(values, "float32").reshape(n))
        sched.launch(self._kernel, self._total, x, n, grid=-(-n // 128), block=128)
        return await sched.to_host(self._total)


@pytest.fixture
async def totals(sched: ss.Scheduler) -> Totals:
    return Totals(sched, await sched.compile(SOURCE, "add"), size=3)


async def test_concurrent_requests_each_see_a_whole_sum(totals: Totals) -> None:
    seen = []

    async def request() -> None:
        seen.append((await totals.add([1, 2, 3])).tolist())

    async with anyio.create_task_group() as requests:
        for _ in range(20):
            requests.start_soon(request)
    assert sorted(seen) == [[n, 2 * n, 3 * n] for n in range(1, 21)]


async def test_a_request_that_times_out_still_counts(totals: Totals, simulator: Simulator) -> None:
    with simulator.hold(), pytest.raises(TimeoutError), anyio.fail_after(0.01):
        await totals.add([1, 1, 1])
    assert (await totals.add([1, 1, 1])).tolist() == [2, 2, 2]


async def test_a_device_fault_reaches_the_caller(totals: Totals, simulator: Simulator) -> None:
    simulator.fail()
    with pytest.raises(ss.DeviceLostError):
        await totals.add([1, 1, 1])


@pytest.mark.usefixtures("simulator")
async def test_a_missing_barrier_is_named(sched: ss.Scheduler) -> None:
    reverse = await sched.compile(SOURCE, "reverse")
    with pytest.raises(
        ss.HazardError, match=r"<source>:10: .* wrote .* read it at <source>:11: a race"
    ):
        await sched.launch(reverse, sched.zeros(64, "float32"), grid=1, block=64)
