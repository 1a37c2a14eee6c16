// Runs the lanes of a warp in step, as code that shares through volatile memory expects.
//
// A lane stops before each volatile access, before the access after it, and at the end of each lap
// of a loop. Of a warp's stopped lanes, those at the earliest place go on together, so lanes that
// part at a branch meet again behind it. A place is a chain of return addresses: the code is built
// without optimisation, which leaves it in the order of the source.
//
// As on a GPU since Volta, lanes that spin must not hold the others up for good. A loop that polls
// memory for a whole stretch while other lanes wait is taken to spin, and sleeps on every lap.

#pragma once

#include "fibers.h"
#include "sleep.h"
#include "state.h"

// A lap that polls is far more suspect if it touches just what the one before did.
static const unsigned POLLS = 1, REPEATS = 64, STRETCH = 1024 * REPEATS;

static u64 mix(u64 digest, u64 value) { return digest * 0x9e3779b97f4a7c15 + value; }

static int compare_places(const Lane& a, const Lane& b) {
    for (unsigned i = 0; i < a.depth && i < b.depth; ++i)
        if (a.calls[i] != b.calls[i]) return a.calls[i] < b.calls[i] ? -1 : 1;
    return 0;
}

static u64 earliest_lanes(const Lane* lanes, u64 among) {
    const Lane* earliest = lanes + __builtin_ctzll(among);
    u64 group = 0;
    EACH_LANE(lane, among) {
        int order = compare_places(lanes[lane], *earliest);
        if (order < 0) earliest = lanes + lane, group = 0;
        if (order <= 0) group |= 1ull << lane;
    }
    return group;
}

static u64 digest_of_place(const Lane& lane) {
    u64 digest = 0;
    for (unsigned i = 0; i < lane.depth; ++i) digest = mix(digest, lane.calls[i]);
    return digest;
}

// Counts a lap that polled, and returns whether its loop spins.
static bool spins(Job& job, Warp& warp, const Lane& lane, bool& stretch_ended) {
    u64 loop = digest_of_place(lane);
    for (const u64& known : job.spin_loops)
        if (__atomic_load_n(&known, __ATOMIC_RELAXED) == loop) return true;
    if ((warp.suspicion += lane.suspicion) < STRETCH) return false;
    bool starves_others = warp.converging & ~warp.moved;
    warp.suspicion = warp.moved = 0;
    stretch_ended = true;
    if (!starves_others) return false;
    u64 slot = __atomic_fetch_add(&job.spin_loop_count, 1, __ATOMIC_RELAXED) % MAX_SPIN_LOOPS;
    __atomic_store_n(&job.spin_loops[slot], loop, __ATOMIC_RELAXED);
    return true;
}

// Returns whether any thread is now ready.
static bool release_converging(Worker& worker) {
    if (!worker.thread_index) return false;
    leave_if_stopped(worker);
    bool only_waits = true, stretch_ended = false;
    unsigned width = worker.job->code->warp_size;
    for (unsigned base = 0; base < worker.job->threads; base += width) {
        Warp& warp = worker.warps[base / 32];
        while (warp.converging) {
            u64 group = earliest_lanes(worker.lanes + base, warp.converging);
            const Lane& leader = worker.lanes[base + __builtin_ctzll(group)];
            warp.converging &= ~group;
            warp.moved |= group;
            if (leader.suspicion && spins(*worker.job, warp, leader, stretch_ended)) {
                // Each warp wakes at its own time, since one is enough to take a lock.
                EACH_LANE(lane, group) put_to_sleep(worker, base + lane, 1000 + base);
                continue;
            }
            only_waits &= leader.suspicion == REPEATS && !warp.converging;
            EACH_LANE(lane, group) make_ready(worker, base + lane, group);
            break;
        }
    }
    if (stretch_ended) wake_sleepers(worker);
    if (stretch_ended || (only_waits && worker.queued)) make_way(worker, 100);
    return worker.queued;
}

// Stops the running thread at its place, and returns the lanes that go on from there with it. It
// is inlined so that its frame is the one that the kernel called.
static inline __attribute__((always_inline)) u64 converge(Worker& worker) {
    struct Frame {
        const Frame* caller;
        u64 return_address;
    };
    unsigned thread = worker.current, width = worker.job->code->warp_size;
    Lane& lane = worker.lanes[thread];
    auto* frame = static_cast<const Frame*>(__builtin_frame_address(0));
    lane.depth = 0;
    for (auto* each = frame; each != lane.outermost_frame; each = each->caller) ++lane.depth;
    auto* calls = static_cast<u64*>(__builtin_alloca(lane.depth * sizeof(u64)));
    for (unsigned i = lane.depth; i--; frame = frame->caller) calls[i] = frame->return_address;
    lane.calls = calls;
    lane.follows_volatile = false;
    worker.fibers[thread].state = CONVERGING;
    worker.warps[(thread & -width) / 32].converging |= 1ull << (thread & (width - 1));

    unsigned* index = worker.thread_index;
    unsigned x = index[0], y = index[1], z = index[2];
    u64 group = hand_over(worker, thread);
    index[0] = x, index[1] = y, index[2] = z;
    lane.suspicion = 0;
    return group;
}

void streamsched_enter_lockstep(streamsched_block* block, unsigned thread, unsigned index[3],
                                const void* frame) {
    Worker& worker = *static_cast<Worker*>(block);
    if (!worker.has_fibers) {
        start_fibers(worker, thread);
        worker.thread_index = index;
        for (Warp& warp : worker.warps) warp = {};
        // A thread may be watched before it gets here, and must not act on an earlier block's lane.
        for (unsigned lane = 0; lane < worker.job->threads; ++lane) worker.lanes[lane] = {};
    }
    worker.lanes[thread] = {frame};
}

// The set-up of a library, and of a block, is watched too.
static bool is_in_kernel(streamsched_block* block) {
    return block && static_cast<Worker*>(block)->has_fibers;
}

void streamsched_access(streamsched_block* block, const void* address, int access) {
    if (!is_in_kernel(block)) return;
    Worker& worker = *static_cast<Worker*>(block);
    Lane& lane = worker.lanes[worker.current];
    if (is_local(worker, address)) return;
    lane.footprint = mix(lane.footprint, u64(address));
    lane.has_polled |= access != STREAMSCHED_PLAIN;
    if (access == STREAMSCHED_VOLATILE || lane.follows_volatile) converge(worker);
    lane.follows_volatile = access == STREAMSCHED_VOLATILE;
}

void streamsched_lap(streamsched_block* block) {
    if (!is_in_kernel(block)) return;
    Worker& worker = *static_cast<Worker*>(block);
    Lane& lane = worker.lanes[worker.current];
    if (lane.has_polled) {
        lane.suspicion = lane.footprint == lane.footprint_before ? REPEATS : POLLS;
        lane.footprint_before = lane.footprint;
    }
    lane.has_polled = false, lane.footprint = 0;
    converge(worker);
}

u64 streamsched_active_lanes(streamsched_block* block) {
    return converge(*static_cast<Worker*>(block));
}

u64 streamsched_clock(streamsched_block* block) {
    Worker& worker = *static_cast<Worker*>(block);
    worker.lanes[worker.current].has_polled = true;
    worker.clock += 1000;
    return read_clock(worker);
}
