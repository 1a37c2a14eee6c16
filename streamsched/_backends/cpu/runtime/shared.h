// Shared memory: what CUDA's headers reserve, then the static part, then the dynamic. Of that, only
// the pages that a launch asked for can be touched. All starts as garbage, and what lies just
// outside the kernel's share must stay so.

#pragma once

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

static const u8 GARBAGE = 0xCD;
static const size_t SHARED_MARGIN = 1 << 20;

static u32 shared_bytes_of(const Worker& worker) {
    return worker.job->code->static_shared + worker.dynamic_shared;
}

static bool reserve_shared(Worker& worker) {
    void* span = mmap(nullptr, 2 * SHARED_MARGIN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (span == MAP_FAILED) return false;
    char* middle = worker.dynamic_pages = static_cast<char*>(span) + SHARED_MARGIN;
    return !mprotect(middle - MAX_STATIC_SHARED, MAX_STATIC_SHARED, PROT_READ | PROT_WRITE);
}

static void release_shared(Worker& worker) {
    munmap(worker.dynamic_pages - SHARED_MARGIN, 2 * SHARED_MARGIN);
}

static bool is_near_shared(const Worker& worker, const void* address) {
    return u64(address) - (u64(worker.dynamic_pages) - SHARED_MARGIN) < 2 * SHARED_MARGIN;
}

static void fail_past_shared(Worker& worker, const char* verb) {
    if (!worker.job->code->uses_dynamic_shared)
        streamsched_fail(&worker, STREAMSCHED_BAD_ADDRESS, "%s past its shared memory", verb);
    streamsched_fail(&worker, STREAMSCHED_BAD_ADDRESS,
                     "%s past its %u bytes of dynamic shared memory; launch it with a larger "
                     "shared_memory",
                     verb, worker.dynamic_shared);
}

static void open_shared(Worker& worker) {
    static const size_t page = getpagesize();
    const Code& code = *worker.job->code;
    size_t bytes = (worker.dynamic_shared + page - 1) / page * page;
    if (bytes != worker.open_shared_bytes) {
        worker.open_shared_bytes = 0;
        if (mprotect(worker.dynamic_pages, MAX_SHARED, PROT_NONE) ||
            (bytes && mprotect(worker.dynamic_pages, bytes, PROT_READ | PROT_WRITE)))
            streamsched_fail(&worker, STREAMSCHED_NO_RESOURCES, "no room for shared memory");
        worker.open_shared_bytes = bytes;
    }
    // A GPU rounds a block's share up, so it may read a little past its last array.
    size_t before = code.uses_dynamic_shared ? code.static_shared : (code.static_shared | 1023) + 1;
    worker.shared = worker.dynamic_pages - before;
    memset(worker.shared, GARBAGE, before + bytes);
}

static bool is_garbage(const char* start, const char* stop) {
    return start >= stop || (u8(*start) == GARBAGE && !memcmp(start, start + 1, stop - start - 1));
}

static void check_shared(Worker& worker) {
    if (!is_garbage(worker.shared, worker.shared + worker.job->code->first_shared) ||
        !is_garbage(worker.shared + shared_bytes_of(worker),
                    worker.dynamic_pages + worker.open_shared_bytes))
        fail_past_shared(worker, "wrote");
}
