"""Blocks that run together: `cooperative=` and `cluster=`."""

import contextlib
import re

import pytest

from tests import standin
from tests.standin.witness import witness

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]

MARK = """
__global__ void
#if __CUDA_ARCH__ >= 900 && defined(FIXED)
__cluster_dims__(2, 1, 1)
#endif
mark(int* x) { x[blockIdx.x] = 1; }"""

# What only real hardware can run: each block reads what another one wrote.
NEIGHBOURS = """
#ifdef __HIP_DEVICE_COMPILE__
extern "C" __device__ void __ockl_grid_sync();
#define SYNC __ockl_grid_sync()
#else
#include <cooperative_groups.h>
#define SYNC cooperative_groups::this_grid().sync()
#endif
__global__ void rotate(int* x, int* y) {
    x[blockIdx.x] = blockIdx.x;
    SYNC;
    y[blockIdx.x] = x[(blockIdx.x + 1) % gridDim.x];
}"""
RANKS = """
#include <cooperative_groups.h>
__global__ void ranks(int* x) { x[blockIdx.x] = cooperative_groups::this_cluster().block_rank(); }
"""


@pytest.fixture
def arch():
    return 90


@pytest.fixture
def hopper(rig, arch):
    rig.driver.set(arch=arch)


async def launches(lab, captured, *options, **sizes):
    """Launch `mark` over four blocks, and return how the driver was asked."""
    sched = lab.sched
    mark, x = await sched.compile(MARK, "mark", options=options), sched.zeros(4, "int32")
    with witness(lab.rig.driver) as seen:
        if captured:
            with sched.capture() as graph:
                sched.launch(mark, x, grid=4, block=32, **sizes)
            sched.replay(graph)
        else:
            sched.launch(mark, x, grid=4, block=32, **sizes)
        assert await lab.values(x) == [1] * 4
    return [(one.grid, one.block, one.cooperative, one.cluster) for one in seen]


@pytest.mark.on("cuda", "hip")
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("cooperative", [False, True])
async def test_the_driver_is_told_whether_a_launch_is_cooperative(lab, captured, cooperative):
    seen = await launches(lab, captured, cooperative=cooperative)
    assert seen == [((4, 1, 1), (32, 1, 1), cooperative, None)]


@pytest.mark.on("cuda")
@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("cooperative", [False, True])
async def test_the_driver_is_told_the_clusters(hopper, lab, captured, cooperative):
    seen = await launches(lab, captured, cooperative=cooperative, cluster=2)
    assert seen == [((4, 1, 1), (32, 1, 1), cooperative, (2, 1, 1))]


@pytest.mark.on("cuda", "hip", "gpu")
@pytest.mark.parametrize("shared_memory", [0, 30_000])
async def test_a_cooperative_grid_may_fill_the_device_and_no_more(lab, sched, shared_memory):
    mark, x = await sched.compile(MARK, "mark"), sched.zeros(1 << 16, "int32")
    sizes = {"block": 64, "shared_memory": shared_memory, "cooperative": True}
    with pytest.raises(ValueError, match="must run all at once") as caught:
        sched.launch(mark, x, grid=x.size, **sizes)
    room = int(re.search(r"room for (\d+) blocks of 64", str(caught.value))[1])
    with pytest.raises(ValueError, match=f"grid of {room + 1} blocks"):
        sched.launch(mark, x, grid=room + 1, **sizes)
    sched.launch(mark, x, grid=room, **sizes)
    assert sum(await lab.values(x)) == room >= sched.current_device.limits.multiprocessors


@pytest.mark.on("cuda")
@pytest.mark.parametrize(
    ("arch", "kind", "words", "sizes"),
    [
        (90, ValueError, "no whole number", {"grid": 3, "cluster": 2}),
        (90, ValueError, "no whole number", {"grid": 4, "cluster": (2, 2)}),
        (90, ValueError, "limit of 16 blocks", {"grid": (8, 4), "cluster": (8, 4)}),
        (90, ValueError, "past the device's limit", {"grid": 256, "cluster": 256}),
        (90, ValueError, "below 1", {"grid": 4, "cluster": 0}),
        (90, TypeError, "integers", {"grid": 4, "cluster": 2.0}),
        (90, TypeError, "bool", {"grid": 0, "cooperative": "no"}),
        (120, ValueError, "no room for cluster", {"grid": 16, "cluster": 16}),
    ],
)
async def test_impossible_clusters_are_refused_at_the_call(hopper, sched, kind, words, sizes):
    mark = await sched.compile(MARK, "mark")
    with pytest.raises(kind, match=words):
        sched.launch(mark, sched.empty(256, "int32"), block=1, **sizes)


@pytest.mark.on("cuda")
async def test_a_cluster_may_be_larger_than_is_portable(hopper, lab, sched):
    mark, x = await sched.compile(MARK, "mark"), sched.zeros(16, "int32")
    sched.launch(mark, x, grid=16, block=1, cluster=16)
    assert await lab.values(x) == [1] * 16


@pytest.mark.on("cuda")
async def test_clusters_that_the_source_fixes_are_checked_at_the_call(hopper, lab, sched):
    assert (await launches(lab, False, "-DFIXED"))[0][-1] == (2, 1, 1)
    mark, x = await sched.compile(MARK, "mark", options=["-DFIXED"]), sched.empty(4, "int32")
    with pytest.raises(ValueError, match="no whole number"):
        sched.launch(mark, x, grid=3, block=1)
    with pytest.raises(ValueError, match="__cluster_dims__"):
        sched.launch(mark, x, grid=4, block=1, cluster=4)


@pytest.mark.not_on("gpu")
async def test_a_device_without_clusters_refuses_them(lab):
    with pytest.raises(ValueError, match="no clusters"):
        lab.add(await lab.ints(), 1, cluster=1)


@pytest.mark.on("opencl", "webgpu")
async def test_a_device_without_grid_barriers_refuses_a_cooperative_launch(lab):
    with pytest.raises(ValueError, match="cooperative=True"):
        lab.add(await lab.ints(), 1, cooperative=True)


@pytest.mark.on("gpu")
@pytest.mark.parametrize("captured", [False, True])
async def test_blocks_meet_at_a_grid_barrier(lab, sched, captured):
    if standin.rehearsed():
        pytest.skip("a stand-in has no grid barrier")
    count = sched.current_device.limits.multiprocessors
    rotate = await sched.compile(NEIGHBOURS, "rotate")
    x, y = sched.zeros(count, "int32"), sched.zeros(count, "int32")
    with sched.capture() if captured else contextlib.nullcontext() as graph:
        sched.launch(rotate, x, y, grid=count, block=1, cooperative=True)
    if captured:
        sched.replay(graph)
    assert await lab.values(y) == [*range(1, count), 0]


@pytest.mark.on("gpu")
async def test_blocks_know_their_place_in_a_cluster(lab, sched):
    device = sched.current_device
    if device.backend != "cuda" or int(device.arch[3:]) < 90:
        pytest.skip(f"{device.arch} has no clusters")
    x = sched.zeros(8, "int32")
    sched.launch(await sched.compile(RANKS, "ranks"), x, grid=8, block=1, cluster=4)
    assert await lab.values(x) == [0, 1, 2, 3] * 2
