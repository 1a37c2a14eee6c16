// Lets threads go on from a barrier or a warp function, once all who take part have arrived.

#pragma once

#include "meeting.h"
#include "state.h"

static void release_barrier(Worker& worker) {
    if (worker.meets_grid) meet_other_blocks(worker);
    for (unsigned thread = worker.first; thread < worker.job->threads; ++thread)
        if (worker.fibers[thread].state == AT_BARRIER) make_ready(worker, thread, worker.votes);
    worker.votes = worker.at_barrier = 0;
    worker.meets_grid = false;
}

// A tile of several warps starts at a multiple of its size.
static void release_tiles(Worker& worker) {
    const Fiber* fibers = worker.fibers;
    for (unsigned first = 0; first < worker.job->threads; first += 64) {
        u64 size = fibers[first].value;
        if (fibers[first].state != AT_TILE || first % size || first + size > worker.job->threads)
            continue;
        unsigned end = first;
        while (end < first + size && fibers[end].state == AT_TILE && fibers[end].value == size)
            ++end;
        if (end < first + size) continue;
        for (unsigned thread = first; thread < end; ++thread) make_ready(worker, thread, 0);
        worker.at_tile -= size;
    }
}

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
