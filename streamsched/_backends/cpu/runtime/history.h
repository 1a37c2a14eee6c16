// What a checked launch remembers of its threads' accesses.
//
// Every grain of writable memory has a cell, with a stamp for its last write and one for a read. A
// stamp says who, where in the source and in which epoch of their block.

#pragma once

#include <string.h>

#include "shared.h"
#include "state.h"

// From the top: a block and an epoch, then these. No stamp is 0, since epochs start at 1.
enum { TIME_SHIFT = 28, THREAD_SHIFT = 18, SITE_SHIFT = 4, AGREED = 8 };

struct Cell {
    u64 write, read;
};

// One launch's. Host threads share its cells, and may miss each other's stamps, but only so.
struct Judge {
    const streamsched_inspection* inspection;
    unsigned epoch_bits;
    Pages pages;
    Cell** cells;    // For each span, or null if it is read-only.
    u32* published;  // For each block, the epoch in which it last did.

    bool open(const Job& job) {
        inspection = job.control->inspection;
        epoch_bits = job.blocks >> 34 ? 0 : 36 - bit_length(job.blocks | 15);
        auto bytes_of = [&](const streamsched_span& span) {
            return span.writable
                       ? (((span.stop - span.start) >> job.code->grain) + 2) * sizeof(Cell)
                       : 0;
        };
        size_t head = (inspection->count * sizeof *cells + job.blocks * sizeof *published + 64) /
                      64 * 64,
               bytes = head;
        for (unsigned i = 0; i < inspection->count; ++i) bytes += bytes_of(inspection->spans[i]);
        if (!epoch_bits || !pages.reserve(bytes)) return false;
#ifdef MADV_HUGEPAGE
        // Only if the grid may well use them all, since each is cleared whole.
        if (bytes >> 22 && bytes >> 12 < job.blocks * job.threads)
            madvise(pages.start, bytes, MADV_HUGEPAGE);
#endif
        cells = reinterpret_cast<Cell**>(pages.start);
        published = reinterpret_cast<u32*>(cells + inspection->count);
        for (unsigned i = 0; i < inspection->count; head += bytes_of(inspection->spans[i++]))
            if (inspection->spans[i].writable)
                cells[i] = reinterpret_cast<Cell*>(pages.start + head);
        return true;
    }
    ~Judge() { pages.release(); }
};

// Memory that an instruction has last touched. With no cells, it is read-only.
struct Range {
    u64 start, length;
    Cell* cells;  // Indexed by the address, in grains.
    const char* label;
    bool is_shared;
};

// A host thread's, of the block that it runs. Where it has one, an epoch is the first that all
// earlier ones are known to precede.
struct History {
    u32 epoch, barrier, block_listened;
    u32 grain;
    u64 unwritten;  // The first read of shared memory that found no write.
    u32 unwritten_offset;
    u64 block_stamp;
    Range ranges[64];  // As each access says. They last for a launch.
    struct {
        bool is_split;  // Whether `met` is in use.
        u32 whole, listened[32], met[32][32];
    } warps[MAX_WARPS];
    Cell shared[];
};

static History& history_of(Worker& worker) { return *worker.watched; }

static void open_history(Worker& worker) {
    size_t cells = (shared_bytes_of(worker) >> worker.job->code->grain) + 1;
    if (!worker.history.reserve(sizeof(History) + cells * sizeof(Cell)))
        streamsched_fail(&worker, STREAMSCHED_NO_RESOURCES, "no room to check it");
    worker.watched = reinterpret_cast<History*>(worker.history.start);
    worker.watched->grain = worker.job->code->grain;
    memset(history_of(worker).ranges, 0, sizeof(History::ranges));
}

static void begin_history(Worker& worker) {
    History& history = history_of(worker);
    size_t cells = (shared_bytes_of(worker) >> worker.job->code->grain) + 1;
    history.block_stamp = worker.number << worker.job->judge->epoch_bits << TIME_SHIFT;
    history.epoch = 1, history.barrier = history.block_listened = history.unwritten = 0;
    for (unsigned warp = 0; warp < worker.job->warps; ++warp) {
        history.warps[warp].is_split = false, history.warps[warp].whole = 0;
        memset(history.warps[warp].listened, 0, sizeof history.warps[warp].listened);
    }
    size_t first = RESERVED_SHARED >> worker.job->code->grain;
    memset(history.shared + first, 0, (cells - first) * sizeof(Cell));
}

// Once the epochs run out, all that happens in the last counts as ordered.
static u32 last_epoch(const Worker& worker) { return low_bits(worker.job->judge->epoch_bits); }

static u32 next_epoch(Worker& worker) {
    History& history = history_of(worker);
    if (history.epoch + 1 < last_epoch(worker)) return ++history.epoch;
    history.epoch = last_epoch(worker) - 1;
    return history.barrier = history.block_listened = last_epoch(worker);
}

static void publish(Worker& worker) {
    post(worker.job->judge->published[worker.number], next_epoch(worker));
}

void streamsched_fence(Block* block) {
    Worker& worker = *static_cast<Worker*>(block);
    if (worker.job->judge) publish(worker);
}
