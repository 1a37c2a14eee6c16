// Runs one block: each warp as far as it can go, then whatever releases some, and so on in rounds.

#pragma once

#include <string.h>

#include "exchanges.h"
#include "hazards.h"
#include "lockstep.h"
#include "sleep.h"
#include "state.h"

// Gives each lane its thread's index and stack.
static void form_teams(Worker& worker) {
    const Job& job = *worker.job;
    // Threads that never wait are over before the next begins, but even they are a lane apart.
    size_t each = 32 * size_t(job.code->stack_bytes), apart = job.code->waits ? each : 0;
    if (!worker.stacks.reserve(each + (job.warps - 1) * apart + 4096))
        streamsched_fail(&worker, STREAMSCHED_NO_RESOURCES, "no room for its threads' stacks");
    for (unsigned warp = 0; warp < job.warps; ++warp)
        worker.teams[warp].stack = worker.stacks.start + warp * apart;
    if (!memcmp(worker.shape_of_teams, worker.size, sizeof worker.size)) return;
    memcpy(worker.shape_of_teams, worker.size, sizeof worker.size);
    for (unsigned thread = 0; thread < job.threads; ++thread) {
        Team& team = worker.teams[thread / 32];
        unsigned lane = thread % 32, row = thread / worker.size[0];
        team.first_thread = thread - lane;
        team.present = ~0u >> (31 - lane);
        team.tid[0][lane] = thread % worker.size[0];
        team.tid[1][lane] = row % worker.size[1];
        team.tid[2][lane] = row / worker.size[1];
    }
}

static bool release_exchanges(Worker& worker, Team& team) {
    for (u32 left = team.at[AT_EXCHANGE]; left;) {
        unsigned lane = __builtin_ctz(left);
        u32 mask = team.mask[lane], group = left & alike(team.mask, lane) & alike(team.what, lane);
        left &= ~group;
        if (group & ~mask)
            streamsched_fail(&worker, STREAMSCHED_BAD_INSTRUCTION,
                             "lane %u called a warp function whose mask, 0x%x, leaves it out",
                             __builtin_ctz(group & ~mask), mask);
        if (group != (mask & team.live)) continue;
        exchange(worker, team, group, team.what[lane]);
        if (worker.job->judge) note_exchange(worker, team, group);
        make_ready(team, AT_EXCHANGE, group);
    }
    return team.at[READY];
}

static void advance(Worker& worker, Team& team) {
    while (team.at[READY] || release_exchanges(worker, team) || take_step(team)) {
        u32 lanes = team.at[READY];
        team.at[READY] = 0;
        worker.job->code->run(&worker, &team, lanes);
        team.live = 0;
        for (u32 waiting : team.at) team.live |= waiting;
    }
}

// A barrier counts whole warps. One without a count of threads waits for all that have not exited.
struct Arrivals {
    u32 waiting[BARRIERS], counts[BARRIERS];

    bool release(Worker& worker) {
        bool released = false;
        for (unsigned warp = 0; warp < worker.job->warps; ++warp) {
            Team& team = worker.teams[warp];
            if (!team.live || team.at[AT_BARRIER] != team.live) continue;
            u64 what = team.what[__builtin_ctz(team.live)];
            unsigned number = what >> 8 & (BARRIERS - 1), threads = what >> 16;
            if (!team.has_arrived) ++counts[number];
            if (what & ARRIVES)
                make_ready(team, AT_BARRIER, team.live), released = true;
            else
                team.has_arrived = true, waiting[number] |= 1u << warp;
            if (counts[number] < (threads ? (threads + 31) / 32 : worker.live_warps)) continue;
            open(worker, waiting[number], what);
            waiting[number] = counts[number] = 0;
            released = true;
        }
        return released;
    }

    static void open(Worker& worker, u32 warps, u64 what) {
        if (worker.job->judge) note_barrier(worker, warps, what);
        u32 yes = 0, all = 0;
        EACH_LANE (warp, what & COUNTS_VOTES ? warps : 0) {
            const Team& team = worker.teams[warp];
            yes += reduce(team, team.live, REDUCE_ADD), all += __builtin_popcount(team.live);
        }
        EACH_LANE (warp, warps) {
            Team& team = worker.teams[warp];
            if (what & COUNTS_VOTES) tell(team, 0, team.live, yes), tell(team, 1, team.live, all);
            make_ready(team, AT_BARRIER, team.live);
            team.has_arrived = false;
        }
    }
};

static unsigned count_lanes(const Worker& worker, State state) {
    unsigned count = 0;
    for (unsigned warp = 0; warp < worker.job->warps; ++warp)
        count += __builtin_popcount(worker.teams[warp].at[state]);
    return count;
}

static bool release_yielded(Worker& worker) {
    if (!count_lanes(worker, YIELDED)) return false;
    for (unsigned warp = 0; warp < worker.job->warps; ++warp)
        make_ready(worker.teams[warp], YIELDED, worker.teams[warp].at[YIELDED]);
    return true;
}

static void fail_deadlocked(Worker& worker) {
    if (unsigned count = count_lanes(worker, AT_EXCHANGE))
        streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                         "%u threads wait in a warp function for lanes that never call it; "
                         "name in its mask only the lanes that do",
                         count);
    streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                     "%u threads wait at a barrier for others, which never come",
                     count_lanes(worker, AT_BARRIER));
}

static void run_in_rounds(Worker& worker) {
    const Job& job = *worker.job;
    for (unsigned warp = 0; warp < job.warps; ++warp) {
        Team& team = worker.teams[warp];
        memset(team.at, 0, sizeof team.at), memset(team.place, 0, sizeof team.place);
        team.at[READY] = team.live = team.present;
        team.has_arrived = false;
        team.moved = team.suspicion = team.footprint = team.footprint_before = 0;
    }
    for (Arrivals arrivals = {};;) {
        worker.live_warps = 0;
        for (unsigned i = 0; i < job.warps; ++i) {
            Team& team = worker.teams[job.warp_order[i]];
            advance(worker, team);
            worker.live_warps += team.live != 0;
        }
        if (!worker.live_warps) return;
        if (!(arrivals.release(worker) || end_laps(worker) || release_yielded(worker) ||
              wake_sleepers(worker)))
            fail_deadlocked(worker);
    }
}

static void run_straight(Worker& worker) {
    const Job& job = *worker.job;
    for (unsigned i = 0; i < job.warps; ++i) {
        Team& team = worker.teams[job.warp_order[i]];
        job.code->run(&worker, &team, team.present);
    }
}

static void run_block(Worker& worker) {
    const Job& job = *worker.job;
    leave_if_stopped(worker);
    worker.has_recruited = false;
    worker.clock = worker.stalled = worker.waits = 0;
    if (job.meeting) await_turn(worker);
    if (job.judge) begin_history(worker);
    job.code->waits ? run_in_rounds(worker) : run_straight(worker);
    if (job.judge) report_unwritten(worker);
    if (job.control->simulated && worker.clock > job.control->slept)
        job.control->slept = worker.clock;
    if (job.meeting) pass_turn(worker, true);
}
