// Whether one thread's access follows another's.
//
// Barriers and warp functions order epochs exactly. Atomics and fences are judged leniently: an
// access follows an earlier one if that one's block has since published, with any of them, and this
// thread has listened, with a result that it uses. So races among atomics may be missed.

#pragma once

#include "findings.h"
#include "history.h"

static void note_exchange(Worker& worker, const Team& team, u32 lanes) {
    auto& warp = history_of(worker).warps[team.first_thread / 32];
    u32 epoch = next_epoch(worker), listened = 0, met[32] = {};
    EACH_LANE (lane, lanes)
        listened = warp.listened[lane] > listened ? warp.listened[lane] : listened;
    EACH_LANE (lane, listened ? lanes : 0) warp.listened[lane] = listened;
    if (lanes == team.live) return void(warp.whole = epoch);
    if (!warp.is_split) memset(warp.met, 0, sizeof warp.met), warp.is_split = true;
    EACH_LANE (lane, lanes)
        for (unsigned i = 0; i < 32; ++i)
            met[i] = warp.met[lane][i] > met[i] ? warp.met[lane][i] : met[i];
    EACH_LANE (lane, lanes) met[lane] = epoch;
    EACH_LANE (lane, lanes) memcpy(warp.met[lane], met, sizeof met);
}

static void note_barrier(Worker& worker, u32 warps, u64 what) {
    History& history = history_of(worker);
    report_unwritten(worker);
    if (what >> 16 && unsigned(__builtin_popcount(warps)) < worker.live_warps) {
        publish(worker);
        EACH_LANE (warp, warps)
            for (u32& listened : history.warps[warp].listened) listened = history.epoch;
        return;
    }
    const Team& leader = worker.teams[__builtin_ctz(warps)];
    unsigned first = __builtin_ctz(leader.live);
    // A barrier's site is in its mask.
    auto stamp_at = [&](const Team& team, unsigned lane) {
        return history.block_stamp | u64(team.first_thread + lane) << THREAD_SHIFT |
               team.mask[lane] << SITE_SHIFT;
    };
    EACH_LANE (warp, warps) {
        const Team& team = worker.teams[warp];
        u32 lane = __builtin_ctz(team.live), astray = team.live & ~alike(team.place, lane);
        if (team.place[lane] != leader.place[first]) astray = team.live;
        if (astray && what & ALIGNED && !(what >> 16)) {
            u64 other = stamp_at(leader, first);
            report(worker, stamp_at(team, __builtin_ctz(astray)),
                   Text("waits at a barrier that only part of its block reaches: %s waits at %s",
                        author_of(worker, other).letters, site_of(worker, other)));
        }
        for (u32 listened : history.warps[warp].listened)
            history.block_listened =
                listened > history.block_listened ? listened : history.block_listened;
    }
    history.barrier = next_epoch(worker);
}

static bool follows(Worker& worker, u64 stamp, u64 earlier) {
    const Judge& judge = *worker.job->judge;
    const History& history = history_of(worker);
    u64 block = block_of(worker, earlier);
    u32 epoch = earlier >> TIME_SHIFT & last_epoch(worker), thread = thread_of(stamp),
        other = thread_of(earlier);
    const auto& warp = history.warps[thread / 32];
    u32 listened = warp.listened[thread % 32] > history.block_listened ? warp.listened[thread % 32]
                                                                       : history.block_listened;
    if (block != worker.number) return listened && peek(judge.published[block]) > epoch;
    if (other == thread || epoch < history.barrier || worker.job->code->is_blockwise) return true;
    if (listened > epoch && peek(judge.published[block]) > epoch) return true;
    if (other / 32 != thread / 32) return false;
    return (stamp | earlier) & VOLATILE || epoch < warp.whole ||
           (warp.is_split && epoch < warp.met[thread % 32][other % 32]);
}
