// Puts a hazard into words, and ends the launch.

#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "faults.h"
#include "history.h"

struct Text {
    char letters[STREAMSCHED_MESSAGE];

    __attribute__((format(printf, 2, 3))) explicit Text(const char* format, ...) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(letters, sizeof letters, format, arguments);
        va_end(arguments);
    }
};

static u64 block_of(const Worker& worker, u64 stamp) {
    return stamp >> TIME_SHIFT >> worker.job->judge->epoch_bits;
}
static u32 thread_of(u64 stamp) { return stamp >> THREAD_SHIFT & (MAX_THREADS - 1); }
static const char* site_of(const Worker& worker, u64 stamp) {
    return worker.job->code->sites[stamp >> SITE_SHIFT & 0x3fff];
}
static const char* verb_of(u64 stamp) { return stamp & WRITES ? "wrote" : "read"; }

static Text index_in(const u32 (&sizes)[3], u64 number) {
    return Text("(%llu, %llu, %llu)", number % sizes[0], number / sizes[0] % sizes[1],
                number / sizes[0] / sizes[1]);
}

static Text author_of(const Worker& worker, u64 stamp) {
    Text block = index_in(worker.grid, block_of(worker, stamp));
    if (worker.job->code->is_blockwise) return Text("program %s", block.letters);
    return Text("thread %s of block %s", index_in(worker.size, thread_of(stamp)).letters,
                block.letters);
}

static FAILS report(Worker& worker, u64 stamp, const Text& deed) {
    Text finding("%s: %s %s", site_of(worker, stamp), author_of(worker, stamp).letters,
                 deed.letters);
    record_fault(*worker.job, STREAMSCHED_HAZARD, finding.letters);
    siglongjmp(worker.escape, 1);
}

static FAILS report_race(Worker& worker, u64 stamp, u64 earlier, const char* label, u64 offset) {
    bool is_near = block_of(worker, earlier) == worker.number;
    report(worker, stamp,
           Text("%s byte %llu of %s, and %s %s it at %s: a race; %s", verb_of(stamp), offset, label,
                author_of(worker, earlier).letters, verb_of(earlier), site_of(worker, earlier),
                is_near ? "put __syncthreads() between the two, or use an atomic"
                        : "use an atomic, or two launches"));
}

static FAILS report_outside(Worker& worker, u64 stamp, u64 address, u32 size) {
    const streamsched_inspection& inspection = *worker.job->judge->inspection;
    const streamsched_span* nearest = nullptr;
    u64 least = 1 << 20;
    for (const streamsched_span* span = inspection.spans;
         span < inspection.spans + inspection.count; ++span) {
        u64 distance = address < span->start ? span->start - address : address + size - span->stop;
        if (distance < least) least = distance, nearest = span;
    }
    if (!nearest)
        report(worker, stamp,
               Text("%s %u bytes at 0x%llx, outside its arrays; list any other in uses=",
                    verb_of(stamp), size, address));
    report(worker, stamp,
           Text("%s %s of %s: %u bytes at offset %lld, of %llu", verb_of(stamp),
                address < nearest->start ? "before the start" : "past the end", nearest->label,
                size, s64(address - nearest->start), nearest->stop - nearest->start));
}

// It waits for a barrier or the block's end, since a write that comes late makes it a race.
static void report_unwritten(Worker& worker) {
    const History& history = history_of(worker);
    if (history.unwritten)
        report(worker, history.unwritten,
               Text("read byte %u of shared memory, which nothing has written",
                    history.unwritten_offset));
}
