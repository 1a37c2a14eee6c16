// Dynamic shared memory. Only the pages that a launch asked for can be touched. They start as
// garbage, and the rest of the last one must stay so.

#pragma once

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

static const unsigned char GARBAGE = 0xCD;
static const size_t SHARED_MARGIN = 1 << 20;
static const size_t SHARED_SPAN = STREAMSCHED_MAX_SHARED + 2 * SHARED_MARGIN;

static bool reserve_shared(Worker& worker) {
    void* span = mmap(nullptr, SHARED_SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (span == MAP_FAILED) return false;
    worker.shared = static_cast<char*>(span) + SHARED_MARGIN;
    return true;
}

static void release_shared(Worker& worker) {
    munmap(static_cast<char*>(worker.shared) - SHARED_MARGIN, SHARED_SPAN);
}

static bool is_near_shared(const Worker& worker, const void* address) {
    return u64(address) - (u64(worker.shared) - SHARED_MARGIN) < SHARED_SPAN;
}

static void fail_past_shared(Worker& worker, const char* verb) {
    streamsched_fail(&worker, STREAMSCHED_BAD_ADDRESS,
                     "%s past its %u bytes of dynamic shared memory; launch it with a larger "
                     "shared_memory",
                     verb, worker.job->shared_bytes);
}

static void open_shared(Worker& worker) {
    static const size_t page = getpagesize();
    size_t bytes = (worker.job->shared_bytes + page - 1) / page * page;
    if (bytes != worker.open_shared_bytes) {
        worker.open_shared_bytes = 0;
        if (mprotect(worker.shared, STREAMSCHED_MAX_SHARED, PROT_NONE) ||
            (bytes && mprotect(worker.shared, bytes, PROT_READ | PROT_WRITE)))
            streamsched_fail(&worker, STREAMSCHED_NO_RESOURCES, "no room for shared memory");
        worker.open_shared_bytes = bytes;
    }
    memset(worker.shared, GARBAGE, bytes);
}

static void check_shared(Worker& worker) {
    auto* fence = static_cast<unsigned char*>(worker.shared) + worker.job->shared_bytes;
    size_t bytes = worker.open_shared_bytes - worker.job->shared_bytes;
    if (bytes && (fence[0] != GARBAGE || memcmp(fence, fence + 1, bytes - 1)))
        fail_past_shared(worker, "wrote");
}
