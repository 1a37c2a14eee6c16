// What a launch and a host thread that works on it keep.

#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <time.h>

#include "instructions.h"

enum { MAX_SPIN_LOOPS = 8, MAX_WARPS = MAX_THREADS / 32, BARRIERS = 16 };

// Visits each number below `count` once, in an order that a seed decides.
struct Order {
    u64 count, stride, start;

    static Order of(u64 count, u64 seed) {
        if (!seed) return {count, 1, 0};
        u64 bits = seed * 0x9e3779b97f4a7c15, stride = (bits >> 40) % count;
        while (divisor(stride, count) != 1) ++stride;
        return {count, stride, (bits >> 20) % count};
    }
    static u64 divisor(u64 a, u64 b) { return b ? divisor(b, a % b) : a; }
    u64 operator[](u64 i) const {
        return stride == 1 && !start ? i : (u128(i) * stride + start) % count;
    }
};

// One launch. It lives on the launching thread's stack until every helper has left it.
struct Job {
    Code* code;
    streamsched_control* control;
    Block shape;
    unsigned threads, warps;
    u64 blocks, chunk;
    Order block_order;
    u8 warp_order[MAX_WARPS];

    // Atomic.
    u64 next_block, progress;
    u64 spin_loops[MAX_SPIN_LOOPS], spin_loop_count;
    int fault;

    // Guarded by the pool's lock.
    unsigned wanted, helping, recruited;
    Job* next;

    struct Meeting* meeting;  // If it is cooperative.
    struct Judge* judge;      // If it is checked.
};

// What only the runtime needs of a warp. A stretch is the time in which suspicion reaches a limit.
struct Team : Warp {
    u32 present, live;
    bool has_arrived;  // At a barrier.
    u32 moved;         // The lanes that have taken a step in this stretch.
    unsigned suspicion;
    u64 footprint_before;
};

// Zeros at first. Its pages cost nothing until they are used.
struct Pages {
    char* start;
    size_t bytes;

    bool reserve(size_t wanted) {
        if (wanted <= bytes) return true;
        release();
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* got = mmap(nullptr, wanted, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (got != MAP_FAILED) start = static_cast<char*>(got), bytes = wanted;
        return start;
    }
    void release() {
        if (start) munmap(start, bytes);
        *this = {};
    }
};

// A host thread that runs blocks. Only that thread touches it.
struct Worker : Block {
    Job* job;
    sigjmp_buf escape;
    void* signal_stack;
    Pages stacks, history;
    struct History* watched;  // In `history`, if the job is checked.
    char* dynamic_pages;
    size_t open_shared_bytes;
    u32 shape_of_teams[3];

    // The current block.
    u64 number, stalled, progress_seen;
    unsigned live_warps, live_seen, waits;
    u32 workspace_seen;
    bool has_recruited;
    Team teams[MAX_WARPS];
};

static void run_blocks(Job& job);

#define EACH_LANE(lane, mask)                                                                      \
    for (u32 rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

template <class T> static T peek(const T& shared) {
    return __atomic_load_n(&shared, __ATOMIC_ACQUIRE);
}
template <class T> static void post(T& shared, T value) {
    __atomic_store_n(&shared, value, __ATOMIC_RELEASE);
}

static void make_ready(Team& team, State from, u32 lanes) {
    team.at[from] &= ~lanes;
    team.at[READY] |= lanes;
}

// Sets a slot of some lanes.
static void tell(Team& team, unsigned slot, u32 lanes, u32 value) {
    for (unsigned lane = 0; lane < 32; ++lane)
        team.slots[slot][lane] = lanes >> lane & 1 ? value : team.slots[slot][lane];
}

// The lanes whose entry equals one lane's.
template <class T> static u32 alike(const T (&entries)[32], unsigned lane) {
    u32 lanes = 0;
    for (unsigned other = 0; other < 32; ++other)
        lanes |= u32(entries[other] == entries[lane]) << other;
    return lanes;
}

static u64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static bool is_stopped(const Job& job) {
    const volatile int* stop = job.control->stop;
    return (stop && *stop) || peek(job.fault);
}

static void leave_if_stopped(Worker& worker) {
    if (is_stopped(*worker.job)) streamsched_fail(&worker, STREAMSCHED_STOPPED, "stopped");
}
