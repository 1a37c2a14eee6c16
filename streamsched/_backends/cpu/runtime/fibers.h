// The threads of one block, as fibers on one host thread.
//
// A block starts as a plain loop on the host thread's own stack. When a thread first has to wait,
// the threads after it get stacks of their own. From then on they run in rounds: each ready thread
// runs until it waits, then hands over directly to the next.

#pragma once

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"
#include "switch.h"

// A GPU thread may have 512 KiB of locals, and untouched pages cost nothing. The odd cache lines
// keep the tops of the stacks out of one another's cache sets.
static const size_t STACK_BYTES = 576 * 1024 + 3 * 64;
static const size_t GUARD_BYTES = 64 * 1024;

static void release_stacks(Worker& worker) {
    if (worker.stacks) munmap(worker.stacks, GUARD_BYTES + worker.stack_count * STACK_BYTES);
    worker.stacks = nullptr;
    worker.stack_count = 0;
}

static void reserve_stacks(Worker& worker, unsigned count) {
    release_stacks(worker);
    size_t bytes = GUARD_BYTES + count * STACK_BYTES;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* stacks = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (stacks == MAP_FAILED)
        streamsched_fail(&worker, STREAMSCHED_NO_RESOURCES, "no room for %u stacks", count);
#ifdef MADV_NOHUGEPAGE
    madvise(stacks, bytes, MADV_NOHUGEPAGE);
#endif
    mprotect(stacks, GUARD_BYTES, PROT_NONE);
    worker.stacks = static_cast<char*>(stacks);
    worker.stack_count = count;
}

static void make_ready(Worker& worker, unsigned thread, u64 result) {
    worker.fibers[thread].state = READY;
    worker.fibers[thread].result = result;
    worker.queue[worker.queued++] = thread;
}

static void release_barrier(Worker& worker) {
    for (unsigned thread = worker.first; thread < worker.job->threads; ++thread)
        if (worker.fibers[thread].state == AT_BARRIER) make_ready(worker, thread, worker.votes);
    worker.votes = worker.at_barrier = 0;
}

#define EACH_LANE(lane, mask)                                                                      \
    for (u64 rest = (mask), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

static void exchange(Fiber* lanes, u64 group) {
    u64 ballot = 0;
    EACH_LANE(lane, group) ballot |= u64(lanes[lane].value != 0) << lane;
    EACH_LANE(lane, group) {
        Fiber& fiber = lanes[lane];
        if (fiber.exchange == STREAMSCHED_SHUFFLE) {
            // On a GPU, the value of a lane that takes no part is undefined.
            fiber.result = group >> fiber.source & 1 ? lanes[fiber.source].value : 0;
        } else if (fiber.exchange == STREAMSCHED_BALLOT) {
            fiber.result = ballot;
        } else {
            fiber.result = 0;
            EACH_LANE(other, group) fiber.result |= u64(lanes[other].value == fiber.value) << other;
        }
    }
}

// Completes each exchange of one warp at which all the lanes that it names have arrived.
static void release_warp(Worker& worker, unsigned base, unsigned width) {
    Fiber* lanes = worker.fibers + base;
    u64 live = 0, waiting = 0;
    for (unsigned lane = 0; lane < width; ++lane) {
        live |= u64(lanes[lane].state != EXITED) << lane;
        waiting |= u64(lanes[lane].state == AT_WARP) << lane;
    }
    while (waiting) {
        const Fiber& leader = lanes[__builtin_ctzll(waiting)];
        u64 group = 0;
        EACH_LANE(lane, waiting)
        group |= u64(lanes[lane].mask == leader.mask && lanes[lane].exchange == leader.exchange)
                 << lane;
        waiting &= ~group;
        if (group != (leader.mask & live)) continue;
        exchange(lanes, group);
        EACH_LANE(lane, group) make_ready(worker, base + lane, lanes[lane].result);
        worker.at_warp -= __builtin_popcountll(group);
    }
}

static void sleep_for(Worker& worker, u64 ns) {
    // A block that waits this long may be waiting for a block that nobody has started.
    if (worker.clock >= 100000 && !worker.has_recruited) {
        worker.has_recruited = true;
        recruit(*worker.job, 1);
    }
    if (ns <= 2000) return;  // Any real sleep would last far longer.
    for (u64 now = nanoseconds(), end = now + ns; now < end; now = nanoseconds()) {
        timespec slice = {0, long(end - now < 20000000 ? end - now : 20000000)};
        nanosleep(&slice, nullptr);
        leave_if_stopped(worker);
    }
}

// Lets a simulator run something else, which may be what this kernel is waiting for.
static void pass_baton(Worker& worker) {
    int baton = worker.job->control->baton;
    char byte = 0;
    ssize_t done;
    do done = write(baton, &byte, 1);
    while (done < 0 && errno == EINTR);
    do done = read(baton, &byte, 1);
    while (done < 0 && errno == EINTR);
    if (done != 1) streamsched_fail(&worker, STREAMSCHED_STOPPED, "stopped");
    worker.waits = 0;
}

// Returns the least value of the threads in a state, or NONE.
static const u64 NONE = ~0ull;
static u64 earliest(const Worker& worker, State state) {
    u64 least = NONE;
    for (unsigned thread = worker.first; thread < worker.job->threads; ++thread) {
        const Fiber& fiber = worker.fibers[thread];
        if (fiber.state == state && fiber.value < least) least = fiber.value;
    }
    return least;
}

static void release(Worker& worker, State state, u64 value, u64 result) {
    for (unsigned thread = worker.first; thread < worker.job->threads; ++thread) {
        const Fiber& fiber = worker.fibers[thread];
        if (fiber.state == state && fiber.value == value) make_ready(worker, thread, result);
    }
}

static void wake_sleepers(Worker& worker, u64 time) {
    leave_if_stopped(worker);
    const streamsched_control& control = *worker.job->control;
    u64 interval = time - worker.clock;
    worker.clock = time;
    if (!control.simulated)
        sleep_for(worker, interval);
    else if (control.patience && ++worker.waits >= control.patience)
        pass_baton(worker);
    release(worker, ASLEEP, time, control.simulated ? time : nanoseconds());
}

static __attribute__((noinline)) void start_round(Worker& worker) {
    worker.position = worker.queued = 0;
    if (worker.at_barrier == worker.live) return release_barrier(worker);
    unsigned threads = worker.job->threads, width = worker.job->code->warp_size;
    for (unsigned base = 0; worker.at_warp && base < threads; base += width)
        release_warp(worker, base, threads - base < width ? threads - base : width);
    if (worker.queued) return;
    if (u64 place = earliest(worker, CONVERGING); place != NONE)
        return release(worker, CONVERGING, place, 0);
    if (u64 time = earliest(worker, ASLEEP); time != NONE) return wake_sleepers(worker, time);
    streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                     "%u threads wait in a warp function for lanes that never call it; "
                     "name in its mask only the lanes that do",
                     worker.at_warp);
}

// Callers end with this, so that the switch goes straight back into the kernel.
static inline u64 hand_over(Worker& worker, unsigned thread) {
    if (worker.position == worker.queued) start_round(worker);
    unsigned next = worker.current = worker.queue[worker.position++];
    const Fiber& fiber = worker.fibers[next];
    if (next == thread) return fiber.result;
    // The stack of the fiber after that has long left the nearest cache.
    if (worker.position < worker.queued) {
        auto* frame =
            static_cast<char*>(worker.fibers[worker.queue[worker.position]].stack_pointer);
        __builtin_prefetch(frame - 64), __builtin_prefetch(frame), __builtin_prefetch(frame + 64);
    }
    return streamsched_switch(&worker.fibers[thread].stack_pointer, fiber.stack_pointer, &worker,
                              fiber.result);
}

// Returns only to the first thread, on the host thread's stack, once the whole block has exited.
static void exit_thread(Worker& worker, unsigned thread) {
    worker.fibers[thread].state = EXITED;
    if (--worker.live)
        hand_over(worker, thread);
    else if (thread != worker.first)
        streamsched_switch(&worker.fibers[thread].stack_pointer,
                           worker.fibers[worker.first].stack_pointer, &worker, 0);
}

static void exit_fiber(streamsched_block* block) {
    Worker& worker = *static_cast<Worker*>(block);
    exit_thread(worker, worker.current);
}

static void run_fiber(void**, void*, Worker* worker) {
    unsigned thread = worker->current, row = thread / worker->size[0];
    unsigned plane = row < worker->size[1] ? 0 : row / worker->size[1];
    worker->job->code->one_thread(worker, thread - row * worker->size[0],
                                  row - plane * worker->size[1], plane, exit_fiber);
}

static __attribute__((noinline)) void start_fibers(Worker& worker, unsigned first) {
    unsigned threads = worker.job->threads;
    if (worker.stack_count < threads - 1) reserve_stacks(worker, threads - 1);
    worker.has_fibers = true;
    worker.first = first;
    worker.live = threads - first;
    worker.at_barrier = worker.at_warp = worker.votes = 0;
    worker.position = worker.queued = 0;
    for (unsigned thread = 0; thread < first; ++thread) worker.fibers[thread].state = EXITED;
    for (unsigned thread = first + 1; thread < threads; ++thread) {
        char* top = worker.stacks + GUARD_BYTES + thread * STACK_BYTES;
        worker.fibers[thread].stack_pointer = first_frame(top, run_fiber);
        make_ready(worker, thread, 0);
    }
}

static inline Worker& suspend(streamsched_block* block, unsigned thread, State state) {
    Worker& worker = *static_cast<Worker*>(block);
    if (!worker.has_fibers) start_fibers(worker, thread);
    worker.fibers[thread].state = state;
    return worker;
}

u64 streamsched_barrier(streamsched_block* block, unsigned thread, int vote) {
    Worker& worker = suspend(block, thread, AT_BARRIER);
    worker.votes += vote ? 1 : 1 << 16;
    ++worker.at_barrier;
    return hand_over(worker, thread);
}

u64 streamsched_warp(streamsched_block* block, unsigned thread, int exchange, u64 mask, u64 value,
                     unsigned source) {
    Worker& worker = suspend(block, thread, AT_WARP);
    unsigned lane = thread & (worker.job->code->warp_size - 1);
    if (!(mask >> lane & 1))
        streamsched_fail(block, STREAMSCHED_BAD_INSTRUCTION,
                         "lane %u called a warp function whose mask, 0x%llx, leaves it out", lane,
                         mask);
    Fiber& fiber = worker.fibers[thread];
    fiber.exchange = exchange;
    fiber.mask = mask;
    fiber.value = value;
    fiber.source = source;
    ++worker.at_warp;
    return hand_over(worker, thread);
}

u64 streamsched_pause(streamsched_block* block, unsigned thread, unsigned ns) {
    Worker& worker = suspend(block, thread, ASLEEP);
    // Time must pass, or a thread that polls would starve one that sleeps.
    worker.fibers[thread].value = worker.clock + (ns ? ns : 1);
    return hand_over(worker, thread);
}

void streamsched_converge(streamsched_block* block, unsigned thread, unsigned place) {
    Worker& worker = suspend(block, thread, CONVERGING);
    worker.fibers[thread].value = place;
    hand_over(worker, thread);
}
