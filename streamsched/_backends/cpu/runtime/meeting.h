// The blocks of a cooperative grid, which all live at once. If it is simulated they take turns, so
// that every run is the same.

#pragma once

#include <stdlib.h>

#include "state.h"

// `lock` guards the rest.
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
    u64 arrived = 0, left = 0, barriers = 0, turn = 0;
};

// Takes the lock over from its caller. Nobody announces a fault, so it looks for one now and then.
template <class Condition> static void await(Worker& worker, Condition holds) {
    Meeting& meeting = *worker.job->meeting;
    while (!holds() && !is_stopped(*worker.job)) {
        timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += 20000000;
        if (deadline.tv_nsec >= 1000000000) deadline.tv_nsec -= 1000000000, ++deadline.tv_sec;
        pthread_cond_timedwait(&meeting.seats[worker.number].news, &meeting.lock, &deadline);
    }
    pthread_mutex_unlock(&meeting.lock);
    leave_if_stopped(worker);
}

static void await_turn(Worker& worker) {
    if (!worker.job->control->simulated) return;
    Meeting& meeting = *worker.job->meeting;
    pthread_mutex_lock(&meeting.lock);
    await(worker, [&] { return meeting.turn == worker.number; });
}

static void pass_turn(Worker& worker) {
    if (!worker.job->control->simulated) return;
    Meeting& meeting = *worker.job->meeting;
    pthread_mutex_lock(&meeting.lock);
    do meeting.turn = (meeting.turn + 1) % worker.job->blocks;
    while (meeting.seats[meeting.turn].has_left && meeting.turn != worker.number);
    pthread_cond_signal(&meeting.seats[meeting.turn].news);
    pthread_mutex_unlock(&meeting.lock);
}

// A GPU would hang.
static void fail_to_meet(Worker& worker) {
    streamsched_fail(&worker, STREAMSCHED_DEADLOCK,
                     "one block has ended while another waits for the grid to sync");
}

static void meet_other_blocks(Worker& worker) {
    Meeting& meeting = *worker.job->meeting;
    pthread_mutex_lock(&meeting.lock);
    u64 barrier = meeting.barriers;
    bool in_vain = meeting.left;
    if (++meeting.arrived == worker.job->blocks) {
        meeting.arrived = 0, ++meeting.barriers;
        for (u64 i = 0; i < worker.job->blocks; ++i) pthread_cond_signal(&meeting.seats[i].news);
    }
    pthread_mutex_unlock(&meeting.lock);
    if (in_vain) fail_to_meet(worker);
    if (worker.job->control->simulated) {
        while (meeting.barriers == barrier) pass_turn(worker), await_turn(worker);
    } else {
        pthread_mutex_lock(&meeting.lock);
        await(worker, [&] { return meeting.barriers != barrier; });
    }
}

static void leave_meeting(Worker& worker) {
    Meeting& meeting = *worker.job->meeting;
    pthread_mutex_lock(&meeting.lock);
    meeting.seats[worker.number].has_left = true, ++meeting.left;
    bool awaited = meeting.arrived;
    pthread_mutex_unlock(&meeting.lock);
    if (awaited) fail_to_meet(worker);
    pass_turn(worker);
}
