// The threads of one block, as fibers on one host thread.
//
// A block starts as a plain loop on the host thread's own stack. When a thread first has to wait,
// the threads after it get stacks of their own. From then on they run in rounds: each ready thread
// runs until it waits, then hands over directly to the next.

#pragma once

#include <sys/mman.h>

#include "exchanges.h"
#include "sleep.h"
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

// Whether an address is on the stack of one of the block's threads. Only they may ask.
static bool is_local(const Worker& worker, const void* address) {
    auto in_fibers = [&](const void* at) {
        return u64(at) - u64(worker.stacks) < GUARD_BYTES + worker.stack_count * STACK_BYTES;
    };
    const void* here = __builtin_frame_address(0);
    if (in_fibers(here)) return in_fibers(address);
    return address >= here && address < worker.outermost_frame;
}

static __attribute__((noinline)) void start_round(Worker& worker) {
    worker.position = worker.queued = 0;
    if (worker.at_barrier == worker.live) return release_barrier(worker);
    unsigned threads = worker.job->threads, width = worker.job->code->warp_size;
    for (unsigned base = 0; worker.at_warp && base < threads; base += width)
        release_warp(worker, base, threads - base < width ? threads - base : width);
    if (worker.at_tile) release_tiles(worker);
    if (worker.queued || release_converging(worker) || wake_sleepers(worker)) return;
    if (worker.at_tile)
        streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                         "%u threads wait for others of their tile, which never come",
                         worker.at_tile);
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
    worker.first = worker.current = first;
    worker.live = threads - first;
    worker.at_barrier = worker.at_tile = worker.at_warp = worker.votes = 0;
    worker.meets_grid = false;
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

void streamsched_grid_barrier(streamsched_block* block, unsigned thread) {
    if (!block->cooperative)
        streamsched_fail(block, STREAMSCHED_TRAP,
                         "the grid cannot sync unless it is launched with cooperative=True");
    suspend(block, thread, AT_BARRIER).meets_grid = true;
    streamsched_barrier(block, thread, 0);
}

void streamsched_tile_barrier(streamsched_block* block, unsigned thread, unsigned size) {
    Worker& worker = suspend(block, thread, AT_TILE);
    worker.fibers[thread].value = size;
    ++worker.at_tile;
    hand_over(worker, thread);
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
    put_to_sleep(worker, thread, ns);
    return hand_over(worker, thread);
}
