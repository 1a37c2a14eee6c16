// Judges each access of a checked kernel, against its arrays and against other threads' accesses.

#pragma once

#include <string.h>

#include "findings.h"
#include "history.h"
#include "ordering.h"
#include "services.h"

// What no task lists: parameters, blocks from malloc, and flags whose address is an argument.
static bool is_own(const Worker& worker, u32 access, u64 address, u32 size) {
    u32 bytes = worker.job->code->parameter_bytes;
    if (address - u64(worker.parameters) < bytes) return true;
    if (worker.workspace && address - u64(worker.workspace) < 8) return true;
    for (u32 offset = 0; access & VOLATILE && address && offset + 8 <= bytes; offset += 8)
        if (!memcmp(worker.parameters + offset, &address, 8)) return true;
    streamsched_span block = find_allocated(address);
    return block.start && address + size <= block.stop;
}

// Returns whether there is a range for the access, and reports one that is out of bounds.
static bool find_range(Worker& worker, u64 stamp, u64 address, u32 size, Range& range) {
    const Code& code = *worker.job->code;
    if (is_near_shared(worker, reinterpret_cast<char*>(address))) {
        s64 offset = address - u64(worker.shared);
        u64 start = u64(worker.shared) + RESERVED_SHARED,
            length = shared_bytes_of(worker) - RESERVED_SHARED;
        if (offset < code.first_shared || offset + size > shared_bytes_of(worker))
            report(worker, stamp,
                   Text("%s %u bytes at offset %lld of its %llu bytes of shared memory",
                        verb_of(stamp), size, offset - RESERVED_SHARED, length));
        Cell* cells = history_of(worker).shared - (u64(worker.shared) >> code.grain);
        if (offset < RESERVED_SHARED) return false;
        range = {start, length, code.is_blockwise ? nullptr : cells, "shared memory", true};
        return true;
    }
    const streamsched_inspection& inspection = *worker.job->judge->inspection;
    unsigned at = 0;
    for (unsigned count = inspection.count; count > 1; count -= count / 2)
        if (inspection.spans[at + count / 2].start <= address) at += count / 2;
    if (const auto* span = inspection.spans + at; inspection.count && span->start <= address &&
                                                  address + size <= span->stop &&
                                                  address < span->stop) {
        Cell* cells =
            span->writable ? worker.job->judge->cells[at] - (span->start >> code.grain) : nullptr;
        range = {span->start, span->stop - span->start, cells, span->label, false};
        return true;
    }
    if (is_own(worker, stamp, address, size)) return false;
    if (address - u64(worker.stacks.start) + 65536 < worker.stacks.bytes + 131072)
        report(worker, stamp,
               Text("%s %u bytes outside its local variables", verb_of(stamp), size));
    report_outside(worker, stamp, address, size);
}

INLINE u64 stamp_of(const History& history, u32 thread, u32 access) {
    return history.block_stamp | u64(history.epoch) << TIME_SHIFT | u64(thread) << THREAD_SHIFT |
           access % RANGE / SITE << SITE_SHIFT | (access & (WRITES | VOLATILE | ATOMIC));
}

// Whether an earlier stamp is none, this thread's in this epoch, or from before its last barrier.
INLINE bool is_settled(const History& history, u64 stamp, u64 earlier) {
    return !earlier || !((stamp ^ earlier) >> THREAD_SHIFT) ||
           earlier - history.block_stamp < u64(history.barrier) << TIME_SHIFT;
}

// The value goes first, for another host thread that finds this stamp and compares.
INLINE void stamp_write(Cell& cell, u64 stamp, char* address, const char* value, u32 size) {
    if (value) size == 4 ? memcpy(address, value, 4) : memcpy(address, value, size);
    post(cell.write, stamp);
}

// Returns an earlier access that races with this one, or 0.
static u64 stamp_cell(Worker& worker, Cell& cell, u64 stamp, char* address, const char* value,
                      u32 size) {
    u64 write = peek(cell.write), read = peek(cell.read);
    auto is_unordered = [&](u64 earlier) {
        return !is_settled(history_of(worker), stamp, earlier) && !follows(worker, stamp, earlier);
    };
    auto races = [&](u64 earlier) {
        bool are_strong = (stamp | earlier) & ATOMIC && stamp & (VOLATILE | ATOMIC) &&
                          earlier & (VOLATILE | ATOMIC);
        return !are_strong && is_unordered(earlier);
    };
    if (!(stamp & WRITES)) {
        if (!(write & AGREED) && races(write)) return write;
        // Of two readers, a writer that follows the newer may not follow the older.
        if (!is_unordered(read)) post(cell.read, stamp);
        return 0;
    }
    if (races(write)) {
        if (!value || memcmp(address, value, size)) return write;
        stamp |= AGREED;
    } else if (races(read)) {
        return read;
    }
    stamp_write(cell, stamp, address, value, size);
    return 0;
}

static __attribute__((noinline)) void judge_access(Worker& worker, u32 thread, u32 access,
                                                   char* pointer, u32 size, const char* value) {
    History& history = history_of(worker);
    u64 address = u64(pointer), written = 0;
    // Volatile data in shared memory still needs barriers between warps. A flag does not.
    if (access & VOLATILE && (access & LISTENS || !is_near_shared(worker, pointer)))
        access |= ATOMIC;
    if (access & LISTENS) history.warps[thread / 32].listened[thread % 32] = next_epoch(worker);
    u64 stamp = stamp_of(history, thread, access);
    Range& range = history.ranges[access / RANGE];
    bool is_listed = find_range(worker, stamp, address, size, range);
    if (is_listed && access & WRITES && !range.cells && !range.is_shared)
        report(worker, stamp, Text("wrote to %s, which it declared read-only", range.label));
    if (is_listed && range.cells) {
        u32 grain = worker.job->code->grain;
        for (u32 at = 0; at < size; at += 1 << grain) {
            Cell& cell = range.cells[(address + at) >> grain];
            written |= peek(cell.write);
            if (u64 earlier = stamp_cell(worker, cell, stamp, pointer + at,
                                         value ? value + at : nullptr, 1 << grain))
                report_race(worker, stamp, earlier, range.label, address + at - range.start);
        }
        if (range.is_shared && !written && !value && !(access & MAY_BE_IDLE) && !history.unwritten)
            history.unwritten = stamp, history.unwritten_offset = address - range.start;
    }
    if (access & WRITES && access & (VOLATILE | ATOMIC)) publish(worker);
}

// Most accesses are plain, lie where their site's last did, and meet only settled stamps.
INLINE bool passes_quickly(History& history, u32 grain, u32 thread, u32 access, char* pointer,
                           u32 size, const char* value) {
    const Range& range = history.ranges[access / RANGE];
    u64 offset = u64(pointer) - range.start;
    if (offset >= range.length || offset + size > range.length || access & (VOLATILE | ATOMIC))
        return false;
    if (!range.cells) return !value || range.is_shared;
    u64 stamp = stamp_of(history, thread, access);
    Cell* cell = range.cells + (u64(pointer) >> grain);
    for (u32 at = 0; at < size; at += 1 << grain, ++cell) {
        u64 write = peek(cell->write), read = peek(cell->read);
        if (!is_settled(history, stamp, write) || (!value && !write && range.is_shared))
            return false;
        if (!value && !((read ^ stamp) >> TIME_SHIFT)) continue;
        if (!is_settled(history, stamp, read)) return false;
        value ? stamp_write(*cell, stamp, pointer + at, value + at, 1 << grain)
              : post(cell->read, stamp);
    }
    return true;
}

static __attribute__((noinline)) void watch(Worker& worker, u32 thread, u32 access, char* address,
                                            u32 size, const char* value) {
    History& history = history_of(worker);
    u32 grain = worker.job->code->grain;
    // Spelt apart, the commonest size is compiled without a loop.
    bool passes = size == 4 && grain == 2
                      ? passes_quickly(history, 2, thread, access, address, 4, value)
                      : passes_quickly(history, grain, thread, access, address, size, value);
    if (!passes) judge_access(worker, thread, access, address, size, value);
}

// Commoner still is a read that changes nothing: of a constant, or of what another has just read.
void streamsched_watch(Block* block, u32 thread, u32 access, char* address, u32 size,
                       const void* value) {
    Worker& worker = *static_cast<Worker*>(block);
    const History* history = worker.watched;
    if (!history) return;
    const Range& range = history->ranges[access / RANGE];
    u64 offset = u64(address) - range.start;
    if (!(access & (WRITES | VOLATILE | ATOMIC)) && offset < range.length &&
        offset + size <= range.length) {
        if (!range.cells) return;
        const Cell& cell = range.cells[u64(address) >> history->grain];
        u64 write = (peek(cell.write) - history->block_stamp) >> TIME_SHIFT,
            read = (peek(cell.read) - history->block_stamp) >> TIME_SHIFT;
        if (write && write < history->barrier && read == history->epoch &&
            size <= 1u << history->grain)
            return;
    }
    watch(worker, thread, access, address, size, static_cast<const char*>(value));
}
