// What a launch and a host thread that works on it keep.

#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <time.h>

#include "../abi.h"

typedef unsigned long long u64;

// One launch. It lives on the launching thread's stack until every helper has left it.
struct Job {
    streamsched_code* code;
    streamsched_control* control;
    streamsched_block shape;
    unsigned threads, shared_bytes;
    u64 blocks, chunk;

    // Atomic.
    u64 next_block;
    int fault;

    // Guarded by the pool's lock.
    unsigned wanted, helping, recruited;
    Job* next;
};

enum State : unsigned char { READY, AT_BARRIER, AT_WARP, CONVERGING, ASLEEP, EXITED };

// One thread of a kernel.
struct Fiber {
    void* stack_pointer;
    u64 value;  // What it brought to a warp exchange, where it converges, or when it wakes.
    u64 mask, result;
    State state;
    unsigned char exchange, source;
};

// A host thread that runs blocks. Only that thread touches it.
struct Worker : streamsched_block {
    Job* job;
    sigjmp_buf escape;
    char* stacks;
    unsigned stack_count;
    void* signal_stack;
    unsigned waits;

    // The current block. It needs no fibers until one of its threads has to wait.
    bool has_fibers, has_recruited;
    u64 clock;
    unsigned first, current, live;
    unsigned at_barrier, at_warp;
    unsigned votes;
    unsigned position, queued;
    unsigned short queue[STREAMSCHED_MAX_THREADS];
    Fiber fibers[STREAMSCHED_MAX_THREADS];
};

static void run_blocks(Job& job);
static void recruit(Job& job, unsigned count);

static u64 nanoseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void leave_if_stopped(Worker& worker) {
    const volatile int* stop = worker.job->control->stop;
    if ((stop && *stop) || __atomic_load_n(&worker.job->fault, __ATOMIC_RELAXED))
        streamsched_fail(&worker, STREAMSCHED_STOPPED, "stopped");
}
