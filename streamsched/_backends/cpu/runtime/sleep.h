// What a block does while it can only wait: for time to pass, or for someone else to write.

#pragma once

#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "meeting.h"
#include "pool.h"
#include "state.h"

// Lets a simulator run something else, which may be what this kernel is waiting for.
static void pass_baton(Worker& worker) {
    int baton = worker.job->control->baton;
    char byte = 0;
    ssize_t done;
    do done = write(baton, &byte, 1);
    while (done < 0 && errno == EINTR);
    do done = read(baton, &byte, 1);
    while (done < 0 && errno == EINTR);
    if (done != 1) streamsched_fail(&worker, STREAMSCHED_STOPPED, "stopped");
    worker.waits = 0;
}

// Gives the other blocks a chance, after a wait of this long.
static void make_way(Worker& worker, u64 ns) {
    leave_if_stopped(worker);
    const streamsched_control& control = *worker.job->control;
    ++worker.waits;
    if (worker.job->meeting) wait_for_grid(worker);
    if (control.simulated) {
        if (control.patience && worker.waits >= control.patience) pass_baton(worker);
        return;
    }
    // While no thread of any waiting block ends, they may be waiting for a block that is off its
    // core, or that nobody has started.
    Job& job = *worker.job;
    unsigned live = 0;
    for (unsigned warp = 0; warp < job.warps; ++warp)
        live += __builtin_popcount(worker.teams[warp].live);
    u64 progress = __atomic_add_fetch(&job.progress, live != worker.live_seen, __ATOMIC_RELAXED);
    worker.stalled = ns + (progress == worker.progress_seen ? worker.stalled : 0);
    worker.live_seen = live, worker.progress_seen = progress;
    bool crowded = __atomic_load_n(&job.recruited, __ATOMIC_RELAXED) >= cores;
    if (crowded && worker.stalled >= 4000) sched_yield();
    if (worker.stalled >= 100000 && !worker.has_recruited) {
        worker.has_recruited = true;
        recruit(job, 1);
    }
}

static void sleep_for(Worker& worker, u64 ns) {
    if (ns <= 2000) return;  // Any real sleep would last far longer.
    for (u64 now = nanoseconds(), end = now + ns; now < end; now = nanoseconds()) {
        timespec slice = {0, long(end - now < 20000000 ? end - now : 20000000)};
        nanosleep(&slice, nullptr);
        leave_if_stopped(worker);
    }
}

// Waits for the threads that are due first, and makes them ready. Returns whether any slept.
static bool wake_sleepers(Worker& worker) {
    const u64 never = ~0ull;
    u64 due = never;
    Team* end = worker.teams + worker.job->warps;
    for (Team* team = worker.teams; team < end; ++team)
        EACH_LANE (lane, team->at[ASLEEP]) due = team->what[lane] < due ? team->what[lane] : due;
    if (due == never) return false;
    u64 interval = due > worker.clock ? due - worker.clock : 0;
    worker.clock += interval;
    make_way(worker, interval);
    if (!worker.job->control->simulated) sleep_for(worker, interval);
    u64 now = worker.job->control->simulated ? worker.clock : nanoseconds();
    for (Team* team = worker.teams; team < end; ++team)
        EACH_LANE (lane, team->at[ASLEEP]) {
            if (team->what[lane] != due) continue;
            team->slots[0][lane] = now, team->slots[1][lane] = now >> 32;
            make_ready(*team, ASLEEP, 1u << lane);
        }
    return true;
}
