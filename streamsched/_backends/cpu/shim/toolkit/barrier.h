// <cuda/barrier> and <cuda/pipeline>. An asynchronous copy is done at once, which it may be.

#pragma once

#include "collectives.h"
#include "std/atomic.h"

namespace cuda {

template <size_t Alignment> struct aligned_size_t {
    size_t value;
    explicit constexpr aligned_size_t(size_t value) : value(value) {}
    constexpr operator size_t() const { return value; }
};

template <thread_scope Scope> class barrier {
    static_assert(Scope >= thread_scope_block, "the CPU device has barriers only within a block");

public:
    using arrival_token = unsigned long long;

    friend void init(barrier* self, ptrdiff_t count) {
        self->expected_ = self->pending_ = count, self->phase_ = 0;
    }

    // In lockstep a lane may be stopped at any access that is watched.
    STREAMSCHED_UNWATCHED arrival_token arrive(ptrdiff_t count = 1) {
        if (pending_ -= count) return phase_;
        pending_ = expected_;
        return phase_++;
    }
    void wait(arrival_token&& phase) const {
        while (phase_ == phase) streamsched::pause(1);
    }
    void arrive_and_wait() { wait(arrive()); }
    STREAMSCHED_UNWATCHED void arrive_and_drop() { --expected_, arrive(); }

private:
    short expected_, pending_;
    unsigned phase_;
};

enum class pipeline_role { producer, consumer };

// Each stage counts the commits and releases that it has ever had.
template <thread_scope Scope, unsigned char Stages> struct pipeline_shared_state {
    static_assert(Scope >= thread_scope_block, "the CPU device has pipelines only within a block");
    unsigned commits[Stages], releases[Stages], producers;
};

template <thread_scope Scope> struct pipeline {
    void producer_acquire() { await(releases, head, consumers * (head / stages)); }
    STREAMSCHED_UNWATCHED void producer_commit() { ++commits[head++ % stages]; }
    void consumer_wait() { await(commits, tail, producers * (tail / stages + 1)); }
    STREAMSCHED_UNWATCHED void consumer_release() { ++releases[tail++ % stages]; }

    void await(const unsigned* counts, unsigned batch, unsigned wanted) const {
        while (counts[batch % stages] < wanted) streamsched::pause(1);
    }

    unsigned *commits, *releases, stages, producers, consumers, head = 0, tail = 0;
};

template <> struct pipeline<thread_scope_thread> {
    void producer_acquire() {}
    void producer_commit() {}
    void consumer_wait() {}
    void consumer_release() {}
};

template <unsigned char Prior> void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>&) {}

static inline pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <class Group, thread_scope Scope, unsigned char Stages>
pipeline<Scope> make_pipeline(const Group& group, pipeline_shared_state<Scope, Stages>* state,
                              pipeline_role role) {
    if (group.thread_rank() == 0) *state = {};
    group.sync();
    atomicAdd(&state->producers, role == pipeline_role::producer);
    group.sync();
    unsigned producers = state->producers, consumers = group.size() - producers;
    return {state->commits, state->releases, Stages, producers, consumers};
}

template <class Group, class State>
auto make_pipeline(const Group& group, State* state, size_t producers) {
    bool produces = group.thread_rank() < producers;
    return make_pipeline(group, state,
                         produces ? pipeline_role::producer : pipeline_role::consumer);
}

// Every thread both produces and consumes.
template <class Group, class State> auto make_pipeline(const Group& group, State* state) {
    auto both = make_pipeline(group, state, pipeline_role::producer);
    both.consumers = both.producers;
    return both;
}

template <class Sync> void memcpy_async(void* to, const void* from, size_t bytes, Sync&) {
    memcpy(to, from, bytes);
}
template <class Group, class Sync>
void memcpy_async(const Group& group, void* to, const void* from, size_t bytes, Sync&) {
    cooperative_groups::memcpy_async(group, to, from, bytes);
}

}  // namespace cuda
