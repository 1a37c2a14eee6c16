// Barriers without fibers, for the kernels that phases.py allows.
//
// What follows a barrier becomes a closure. Each thread parks its own, and once all have, a plain
// loop runs them.

namespace streamsched {

STREAMSCHED_STATE thread_local void (*next_phase)();
STREAMSCHED_STATE thread_local unsigned parked;

template <class Rest> struct Phase {
    struct Thread {
        uint3 index;
        Rest rest;
    };

    STREAMSCHED_INLINE Thread* threads() {
        alignas(Thread) static thread_local char bytes[STREAMSCHED_MAX_THREADS * sizeof(Thread)];
        return reinterpret_cast<Thread*>(bytes);
    }

    static STREAMSCHED_UNWATCHED void run() {
        Thread *each = threads(), *end = each + parked;
        next_phase = nullptr, parked = 0;
        for (; each < end; ++each) {
            threadIdx = each->index;
            each->rest();
        }
    }
};

template <class Rest> STREAMSCHED_INLINE void after_barrier(Rest rest) {
    new (Phase<Rest>::threads() + parked++) typename Phase<Rest>::Thread{threadIdx, rest};
    next_phase = Phase<Rest>::run;
}

template <void (*First)(streamsched_block*)> static void run_phases(streamsched_block* running) {
    next_phase = nullptr, parked = 0;
    First(running);
    while (next_phase) next_phase();
}

static inline void refuse_fiber(streamsched_block* running, unsigned, unsigned, unsigned,
                                void (*)(streamsched_block*)) {
    streamsched_fail(running, STREAMSCHED_BAD_INSTRUCTION,
                     "the CPU device did not foresee that this kernel waits; please report it");
}

}  // namespace streamsched
