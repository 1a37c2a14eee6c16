// The blocks of a cooperative grid, which all live at once. If it is simulated they take turns, so
// that every run is the same.

#pragma once

#include <stdlib.h>

#include "state.h"

// `lock` guards `seats` and `turn`. The rest is atomic.
struct Meeting {
    struct Seat {
        pthread_cond_t news;
        bool has_left;
    };

    explicit Meeting(u64 blocks) : seats(static_cast<Seat*>(malloc(blocks * sizeof(Seat)))) {
        for (u64 i = 0; seats && i < blocks; ++i) seats[i] = {PTHREAD_COND_INITIALIZER, false};
    }
    ~Meeting() { free(seats); }

    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    Seat* seats;
    u64 turn = 0;
    bool one_has_left = false;
    // As cooperative_groups.h has it: a size, then a phase bit above a count of arrivals.
    alignas(8) u32 workspace[2] = {};
};

// Nobody announces a fault, so it looks for one now and then.
static void await_turn(Worker& worker) {
    if (!worker.job->control->simulated) return;
    Meeting& meeting = *worker.job->meeting;
    pthread_mutex_lock(&meeting.lock);
    while (meeting.turn != worker.number && !is_stopped(*worker.job)) {
        timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += 20000000;
        if (deadline.tv_nsec >= 1000000000) deadline.tv_nsec -= 1000000000, ++deadline.tv_sec;
        pthread_cond_timedwait(&meeting.seats[worker.number].news, &meeting.lock, &deadline);
    }
    pthread_mutex_unlock(&meeting.lock);
    leave_if_stopped(worker);
}

static void pass_turn(Worker& worker, bool for_good) {
    Meeting& meeting = *worker.job->meeting;
    if (for_good) post(meeting.one_has_left, true);
    if (!worker.job->control->simulated) return;
    pthread_mutex_lock(&meeting.lock);
    meeting.seats[worker.number].has_left = for_good;
    do meeting.turn = (meeting.turn + 1) % worker.job->blocks;
    while (meeting.seats[meeting.turn].has_left && meeting.turn != worker.number);
    pthread_cond_signal(&meeting.seats[meeting.turn].news);
    pthread_mutex_unlock(&meeting.lock);
}

// For a block that has nothing to do but wait.
static void wait_for_grid(Worker& worker) {
    bool in_vain = peek(worker.job->meeting->one_has_left);
    u32 state = peek(worker.workspace[1]);
    if (state != worker.workspace_seen) worker.waits = 0;
    worker.workspace_seen = state;
    // A GPU would hang. A block may arrive and leave without waiting, so the rest get some time.
    if (in_vain && state << 1 && worker.waits > 2000)
        streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                         "one block has ended while another waits for the grid to sync");
    pass_turn(worker, false);
    await_turn(worker);
}
