"""Cooperative groups on the CPU device."""

import ctypes

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends.cpu import abi
from streamsched.testing import Simulator

from .host import launch, load_with, run

SOURCE = r"""
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

struct Wide { int b, c; };

__device__ int mirror(cg::thread_group group, int* scratch, int value) {
    scratch[group.thread_rank()] = value;
    group.sync();
    value = scratch[group.size() - 1 - group.thread_rank()];
    cg::sync(group);
    return value;
}

template <unsigned N> __global__ void tiles(int (*out)[10]) {
    __shared__ int scratch[256];
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<N> tile = cg::tiled_partition<N>(block);
    int t = block.thread_rank(), *mine = out[t];
    mine[0] = 100 * tile.meta_group_size() + tile.meta_group_rank();
    mine[1] = cg::reduce(tile, t, cg::plus<int>());
    mine[2] = cg::reduce(tile, float(t), cg::greater<float>());
    mine[3] = cg::inclusive_scan(tile, t);
    mine[4] = cg::exclusive_scan(tile, t, [](int a, int b) { return max(a, b); });
    mine[5] = tile.shfl(Wide{0, t}, 3).c;
    mine[6] = tile.any(t == 70) + 2 * tile.all(t != 70);
    scratch[t] = t;
    tile.sync();
    mine[7] = scratch[t ^ (N - 1)];
    if constexpr (N <= 32) {
        mine[8] = tile.shfl_up(t, 1) + 1000 * tile.shfl_down(t, 2);
        mine[9] = tile.ballot(t % 4 == 0) + 1000 * tile.shfl_xor(t, 1);
    }
}

__global__ void partitions(int (*out)[6]) {
    __shared__ int scratch[64], copy[40];
    auto block = cg::this_thread_block();
    auto warp = cg::tiled_partition<32>(block);
    int t = threadIdx.x, *mine = out[t];
    cg::memcpy_async(block, copy, out[0], sizeof copy);
    cg::wait(block);
    mine[0] = mirror(block, scratch, copy[t % 40]);
    mine[1] = mirror(cg::tiled_partition(block, 4), scratch + t / 4 * 4, t);
    auto odd = cg::binary_partition(warp, t % 2);
    mine[2] = cg::reduce(odd, t, cg::plus<int>()) + 10000 * odd.meta_group_rank();
    auto third = cg::labeled_partition(warp, t % 3);
    mine[3] = third.shfl_down(t, 1);
    mine[4] = third.ballot(third.thread_rank() == 2);
    if (t % 32 >= 30) return;
    mine[5] = cg::reduce(warp, 1, cg::plus<int>());
}

__device__ __noinline__ int take_ticket(int* counter) {
    cg::coalesced_group active = cg::coalesced_threads();
    int first = active.thread_rank() ? 0 : atomicAdd(counter, active.size());
    return 1000 * active.size() + active.shfl(first, 0) + active.thread_rank();
}

__global__ void coalesce(int* counters, int* tickets, unsigned* masks) {
    int t = threadIdx.x;
    tickets[t] = t % 4 ? take_ticket(counters) : take_ticket(counters + 1);
    masks[t] = __activemask();
}

__global__ void rotate(int* x, int rounds) {
    __shared__ int taken[64];
    cg::grid_group grid = cg::this_grid();
    for (int i = 0; i < rounds + (rounds < 0 && blockIdx.x) * 2; ++i) {
        taken[threadIdx.x] = x[(grid.thread_rank() + blockDim.x) % grid.size()];
        grid.sync();
        x[grid.thread_rank()] = taken[threadIdx.x];
        cg::sync(grid);
    }
}

// The last two threads fetch pairs, and the first two add them up.
__global__ void stream(const int* x, int* sums, int batches) {
    __shared__ int stages[2][2];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ cuda::barrier<cuda::thread_scope_block> done;
    int t = threadIdx.x;
    if (t == 0) init(&done, 4);
    auto role = t < 2 ? cuda::pipeline_role::consumer : cuda::pipeline_role::producer;
    auto pipe = cuda::make_pipeline(cg::this_thread_block(), &state, role);
    for (int i = 0; i < batches; ++i) {
        if (t < 2) {
            pipe.consumer_wait();
            sums[t] += stages[i % 2][t];
            pipe.consumer_release();
        } else {
            pipe.producer_acquire();
            cuda::memcpy_async(&stages[i % 2][t - 2], x + 2 * i + t - 2, sizeof(int), pipe);
            pipe.producer_commit();
        }
    }
    done.arrive_and_wait();
    if (t >= 2) sums[t] = sums[t - 2];
}

__global__ void queue_up(int* arrived, int* order) {
    order[atomicAdd(arrived, 1)] = blockIdx.x;
    while (atomicAdd(arrived, 0) < gridDim.x) {}
}
"""

NAMES = "tiles<8>", "tiles<128>", "partitions", "coalesce", "rotate", "stream", "queue_up"


@pytest.fixture(scope="module", params=["system", "ziglang"])
def kernels(request):
    library = load_with(request.param, SOURCE, *NAMES)
    yield library.functions
    library.unload()


@pytest.mark.parametrize("n", [8, 128])
def test_a_tile_reduces_scans_and_shuffles_among_its_own_threads(kernels, n):
    out = np.zeros((256, 10), "int32")
    run(kernels[f"tiles<{n}>"], out, block=(16, 16))
    for t, row in enumerate(out.tolist()):
        tile = range(t - t % n, t - t % n + n)
        assert row[:8] == [
            *(100 * 256 // n + t // n, sum(tile), tile[-1], sum(tile[: t % n + 1])),
            *(t - 1 if t % n else 0, tile[3], 1 if 70 in tile else 2, tile[-1 - t % n]),
        ]
        if n == 8:
            down = t + 2 if t + 2 in tile else t
            assert row[8:] == [max(t - 1, tile[0]) + 1000 * down, 0x11 + 1000 * (t ^ 1)]


def test_groups_are_cut_at_run_time_by_size_side_or_label(kernels):
    out = -np.arange(64 * 6, dtype="int32").reshape(64, 6)
    run(kernels["partitions"], out, block=64)
    for t, row in enumerate(out.tolist()):
        warp = range(t - t % 32, t - t % 32 + 32)
        assert row == [
            *(-((63 - t) % 40), t ^ 3, sum(warp[t % 2 :: 2]) + 10000 * (t % 2)),
            *(t + 3 if t + 3 in warp else t, 4, 30 if t % 32 < 30 else -6 * t - 5),
        ]


def test_the_lanes_that_took_a_branch_together_are_coalesced(kernels):
    counters, tickets, masks = np.zeros(2, "int32"), np.zeros(28, "int32"), np.zeros(28, "uint32")
    run(kernels["coalesce"], counters, tickets, masks, block=28)
    assert counters.tolist() == [21, 7]
    assert tickets[::4].tolist() == list(range(7000, 7007))
    assert np.delete(tickets, slice(None, None, 4)).tolist() == list(range(21000, 21021))
    assert masks.tolist() == [2**28 - 1] * 28


def test_a_pipeline_and_a_barrier_hold_back_the_threads_that_are_ahead(kernels):
    x, sums = np.arange(14, dtype="int32") ** 2, np.zeros(4, "int32")
    run(kernels["stream"], x, sums, 7, block=4)
    assert sums.tolist() == [x[::2].sum(), x[1::2].sum()] * 2


@pytest.mark.parametrize("simulated", [0, 1])
def test_a_cooperative_grid_syncs_and_each_block_keeps_its_shared_memory(kernels, simulated):
    x, kernel = np.arange(9 * 64, dtype="int32"), kernels["rotate"]
    command = launch(kernel, x, 4, grid=(3, 1, 3), block=64, cooperative=True)
    kernel.run(command, abi.Control(simulated=simulated))
    np.testing.assert_array_equal(x, np.roll(np.arange(x.size), -4 * 64))


def test_simulated_blocks_that_spin_on_each_other_take_turns_in_order(kernels):
    arrived, order, kernel = np.zeros(1, "int32"), np.zeros(100, "int32"), kernels["queue_up"]
    kernel.run(launch(kernel, arrived, order, grid=100, cooperative=True), abi.Control(simulated=1))
    assert order.tolist() == list(range(100))


def test_a_grid_barrier_that_cannot_end_is_a_fault(kernels):
    x, kernel = np.zeros(3, "int32"), kernels["rotate"]
    with pytest.raises(ss.DeviceLostError, match="cooperative=True"):
        run(kernel, x, 1, grid=3)
    with pytest.raises(ss.DeviceLostError, match="one block has ended"):
        run(kernel, x, -1, grid=3, cooperative=True)
    stopped = abi.Control(stop=ctypes.pointer(ctypes.c_int(1)), simulated=1)
    with pytest.raises(ss.DeviceLostError, match="stopped"):
        kernel.run(launch(kernel, x, 1, grid=3, cooperative=True), stopped)


@pytest.mark.anyio
@pytest.mark.parametrize("device", [lambda: "cpu", Simulator], ids=["cpu", "sim"])
async def test_a_scheduler_launches_and_replays_as_large_a_grid_as_there_is_room_for(device):
    async with ss.Scheduler(device()) as sched:
        rotate = (await sched.compile_module(SOURCE, NAMES))["rotate"]
        room = max(256, sched.current_device.limits.multiprocessors)
        x = sched.to_device(np.arange(room, dtype="int32"))
        with pytest.raises(ValueError, match=f"room for {room} blocks"):
            sched.launch(rotate, x, 1, grid=room + 1, block=1, cooperative=True)
        sched.launch(rotate, x, 1, grid=room, block=1, cooperative=True)
        with sched.capture() as graph:
            sched.launch(rotate, x, 1, grid=room, block=1, cooperative=True)
        sched.replay(graph)
        np.testing.assert_array_equal(await sched.to_host(x), np.roll(np.arange(room), -2))
