// What the compiler and the translator call from inside a kernel's code.

namespace streamsched {

// Kernels walk a whole array as `tile[0][i]`. GCC takes that to miss every store to a later row,
// and no flag stops it, so it must not know which row this is.
__attribute__((const, noinline, unused)) static int hidden_zero() {
    int zero = 0;
    __asm__("" : "+r"(zero));
    return zero;
}
STREAMSCHED_INLINE constexpr int first_row() {
    return __builtin_is_constant_evaluated() ? 0 : hidden_zero();
}

#ifdef STREAMSCHED_LOCKSTEP

STREAMSCHED_INLINE void note_poll(const volatile void* address) {
    streamsched_access(block, const_cast<const void*>(address), STREAMSCHED_POLL);
}
STREAMSCHED_INLINE u64 active_lanes() { return streamsched_active_lanes(block); }
STREAMSCHED_INLINE u64 ticks() { return streamsched_clock(block); }

// Ends each lap of a loop. It is true, but the compiler must not know.
STREAMSCHED_INLINE bool lap() { return streamsched_lap(block), true; }
// Spans a loop's body, so that every way out of it passes its end.
struct Lap {
    ~Lap() { lap(); }
};

#else

STREAMSCHED_INLINE void note_poll(const volatile void*) {}
// Reading the clock lets the other threads run, since it is often polled.
STREAMSCHED_INLINE u64 ticks() { return pause(1000); }
[[noreturn]] STREAMSCHED_INLINE u64 active_lanes() {
    streamsched_fail(block, STREAMSCHED_BAD_INSTRUCTION,
                     "the active lanes are known only to a function that the kernel calls by name");
}

STREAMSCHED_STATE thread_local unsigned iterations;

// Put into each loop that might spin, so that what it waits for can run, and a fault can end it.
STREAMSCHED_INLINE constexpr void poll() {
    if (!__builtin_is_constant_evaluated() && __builtin_expect(++iterations % 1024 == 0, 0))
        pause(1000);
}

#endif

}  // namespace streamsched

// One tick is a nanosecond.
STREAMSCHED_INLINE long long clock64() { return streamsched::ticks(); }
STREAMSCHED_INLINE clock_t clock() { return clock64(); }

// The sanitizers' interfaces, without their libraries. Weak, since linked sources each have them.
#define STREAMSCHED_HOOK                                                                           \
    extern "C" __attribute__((weak, visibility("hidden"))) STREAMSCHED_UNWATCHED void

STREAMSCHED_HOOK __attribute__((noreturn)) __ubsan_handle_builtin_unreachable(void*) {
    streamsched_fail(streamsched::block, STREAMSCHED_TRAP, "reached __builtin_unreachable()");
}

#ifdef STREAMSCHED_ALIGNMENT
struct streamsched_mismatch {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
};

STREAMSCHED_HOOK __ubsan_handle_type_mismatch_v1(void* data, void* address) {
    auto& where = *static_cast<streamsched_mismatch*>(data);
    streamsched_check_alignment(streamsched::block, address, 1u << where.log_alignment, where.file,
                                where.line);
}

STREAMSCHED_HOOK __ubsan_handle_alignment_assumption(void*, size_t, size_t, size_t) {}
#endif

#ifdef STREAMSCHED_LOCKSTEP
#define STREAMSCHED_WATCH(name, access, ...)                                                       \
    STREAMSCHED_HOOK __tsan_##name(void* address, ##__VA_ARGS__) {                                 \
        streamsched_access(streamsched::block, address, STREAMSCHED_##access);                     \
    }
#define STREAMSCHED_WATCH_SIZES(name, access)                                                      \
    STREAMSCHED_WATCH(name##1, access)                                                             \
    STREAMSCHED_WATCH(name##2, access)                                                             \
    STREAMSCHED_WATCH(name##4, access)                                                             \
    STREAMSCHED_WATCH(name##8, access)                                                             \
    STREAMSCHED_WATCH(name##16, access)

STREAMSCHED_WATCH_SIZES(read, PLAIN)
STREAMSCHED_WATCH_SIZES(write, PLAIN)
STREAMSCHED_WATCH_SIZES(unaligned_read, PLAIN)
STREAMSCHED_WATCH_SIZES(unaligned_write, PLAIN)
STREAMSCHED_WATCH_SIZES(volatile_read, VOLATILE)
STREAMSCHED_WATCH_SIZES(volatile_write, VOLATILE)
STREAMSCHED_WATCH_SIZES(unaligned_volatile_read, VOLATILE)
STREAMSCHED_WATCH_SIZES(unaligned_volatile_write, VOLATILE)
STREAMSCHED_WATCH(read_range, PLAIN, long)
STREAMSCHED_WATCH(write_range, PLAIN, long)
STREAMSCHED_WATCH(vptr_read, PLAIN)
STREAMSCHED_WATCH(vptr_update, PLAIN, void*)
STREAMSCHED_HOOK __tsan_init() {}
#endif
