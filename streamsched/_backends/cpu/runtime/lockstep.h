// Runs the lanes of a warp in step, as code that shares through volatile memory expects.
//
// A lane stops around volatile accesses, and at the end of each lap of a loop that has any. Of a
// warp's stopped lanes, those at the earliest place go on together, so lanes that part at a branch
// meet again behind it. flow.py numbers the places to that end.
//
// As on a GPU since Volta, lanes that spin must not hold the others up for good. A loop that polls
// memory for a whole stretch while other lanes wait is taken to spin, and sleeps on every lap.

#pragma once

#include "sleep.h"
#include "state.h"

// A lap that polls is far more suspect if it finds just what the one before did.
static const unsigned POLLS = 1, REPEATS = 64, STRETCH = 1024 * REPEATS;

static u32 converging(const Team& team) { return team.at[AT_STEP] | team.at[AT_LAP]; }

static u32 earliest_lanes(const Team& team) {
    for (u32 among = converging(team);;) {
        unsigned first = __builtin_ctz(among);
        u32 earlier = 0;
        for (unsigned lane = 0; lane < 32; ++lane)
            earlier |= u32(team.place[lane] < team.place[first]) << lane;
        if (!(earlier & among)) return among & alike(team.place, first);
        among &= earlier;
    }
}

// Lets the earliest lanes go on, unless they are at the end of a lap that has polled.
static bool take_step(Team& team) {
    if (!converging(team)) return false;
    u32 group = earliest_lanes(team);
    if (group & team.at[AT_LAP] && team.footprint) return false;
    team.moved |= group;
    make_ready(team, group & team.at[AT_LAP] ? AT_LAP : AT_STEP, group);
    tell(team, 0, group, group);
    return true;
}

static bool is_known_to_spin(const Job& job, u64 loop) {
    for (const u64& known : job.spin_loops)
        if (peek(known) == loop) return true;
    return false;
}

// Ends the laps that `take_step` has left. Returns whether there were any.
static bool end_laps(Worker& worker) {
    Job& job = *worker.job;
    bool found = false, goes_on = false, only_waits = true, stretch_ended = false;
    for (unsigned warp = 0; warp < job.warps; ++warp) {
        Team& team = worker.teams[warp];
        if (!converging(team)) continue;
        found = true;
        u32 group = earliest_lanes(team);
        u64 loop = team.place[__builtin_ctz(group)];
        bool repeats = team.footprint == team.footprint_before, spins = is_known_to_spin(job, loop);
        team.footprint_before = team.footprint, team.footprint = 0;
        team.moved |= group;
        if (!spins && (team.suspicion += repeats ? REPEATS : POLLS) >= STRETCH) {
            spins = converging(team) & ~team.moved;
            team.suspicion = team.moved = 0;
            stretch_ended = true;
            if (spins)
                post(job.spin_loops[__atomic_fetch_add(&job.spin_loop_count, 1, __ATOMIC_RELAXED) %
                                    MAX_SPIN_LOOPS],
                     loop);
        }
        if (spins) {
            // Each warp wakes at its own time, since one is enough to take a lock.
            EACH_LANE (lane, group) team.what[lane] = worker.clock + 1000 + warp;
            team.at[AT_LAP] &= ~group, team.at[ASLEEP] |= group;
        } else {
            make_ready(team, AT_LAP, group);
            goes_on = true, only_waits &= repeats && !converging(team);
        }
    }
    if (stretch_ended) wake_sleepers(worker);
    if (stretch_ended || (goes_on && only_waits)) make_way(worker, 100);
    if (found) leave_if_stopped(worker);
    return found;
}
