// What a launch and a host thread that works on it keep.

#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <time.h>

#include "../abi.h"

typedef unsigned long long u64;

enum { MAX_SPIN_LOOPS = 8 };

// One launch. It lives on the launching thread's stack until every helper has left it.
struct Job {
    streamsched_code* code;
    streamsched_control* control;
    streamsched_block shape;
    unsigned threads, shared_bytes;
    u64 blocks, chunk;

    // Atomic.
    u64 next_block, progress;
    u64 spin_loops[MAX_SPIN_LOOPS], spin_loop_count;  // In lockstep.
    int fault;

    // Guarded by the pool's lock.
    unsigned wanted, helping, recruited;
    Job* next;

    struct Meeting* meeting;  // If it is cooperative.
};

enum State : unsigned char { READY, AT_BARRIER, AT_TILE, AT_WARP, CONVERGING, ASLEEP, EXITED };

// One thread of a kernel.
struct Fiber {
    void* stack_pointer;
    u64 value;  // What it brought to a warp exchange, the size of its tile, or when it wakes.
    u64 mask, result;
    State state;
    unsigned char exchange, source;
};

// The rest of a thread that runs in lockstep.
struct Lane {
    const void* outermost_frame;
    // While it converges: the return addresses that lead to its place, outermost first.
    const u64* calls;
    unsigned depth;
    bool follows_volatile;
    // A footprint is a digest of the addresses that a lap of a loop has touched.
    bool has_polled;
    u64 footprint, footprint_before;
    unsigned suspicion;  // While it converges at the end of a lap: how much that was like a spin.
};

// A warp that runs in lockstep. A stretch is the time in which its suspicion reaches a limit.
struct Warp {
    u64 converging;
    u64 moved;  // The lanes that have taken a step in this stretch.
    unsigned suspicion;
};

// A host thread that runs blocks. Only that thread touches it.
struct Worker : streamsched_block {
    Job* job;
    sigjmp_buf escape;
    char* stacks;
    unsigned stack_count;
    void* signal_stack;
    const char* outermost_frame;  // Of its own stack, during a job.
    size_t open_shared_bytes;
    unsigned waits;

    // The current block. It needs no fibers until one of its threads has to wait.
    bool has_fibers, has_recruited, meets_grid;
    u64 number, clock, stalled, progress_seen;
    unsigned first, current, live, live_seen;
    unsigned at_barrier, at_tile, at_warp;
    unsigned votes;
    unsigned position, queued;
    unsigned short queue[STREAMSCHED_MAX_THREADS];
    Fiber fibers[STREAMSCHED_MAX_THREADS];

    // Only in lockstep.
    unsigned* thread_index;
    Warp warps[STREAMSCHED_MAX_THREADS / 32];
    Lane lanes[STREAMSCHED_MAX_THREADS];
};

static void run_blocks(Job& job);
static bool release_converging(Worker& worker);

#define EACH_LANE(lane, mask)                                                                      \
    for (u64 rest = (mask), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

static void make_ready(Worker& worker, unsigned thread, u64 result) {
    worker.fibers[thread].state = READY;
    worker.fibers[thread].result = result;
    worker.queue[worker.queued++] = thread;
}

static u64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static bool is_stopped(const Job& job) {
    const volatile int* stop = job.control->stop;
    return (stop && *stop) || __atomic_load_n(&job.fault, __ATOMIC_RELAXED);
}

static void leave_if_stopped(Worker& worker) {
    if (is_stopped(*worker.job)) streamsched_fail(&worker, STREAMSCHED_STOPPED, "stopped");
}
