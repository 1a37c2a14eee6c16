// Shuffles, votes and reductions within a warp.

namespace streamsched {

#if STREAMSCHED_WARP_SIZE == 64
using Mask = u64;
#else
using Mask = unsigned;
#endif

STREAMSCHED_INLINE int lane() { return thread() % warpSize; }

template <class T> STREAMSCHED_INLINE u64 exchange(int kind, Mask mask, T value, int source = 0) {
    static_assert(sizeof(T) <= 8 && (!__is_class(T) || sizeof(T) <= 4),
                  "a warp function takes a number; pass a struct field by field");
    u64 bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    Waiting waiting;
    return streamsched_warp(block, thread(), kind, mask, bits, source);
}

// A GPU has shuffles only for whole words, so a narrower integer comes back as an int.
template <class T> STREAMSCHED_INLINE auto promote(T value) {
    if constexpr (__is_class(T)) return value;
    else return +value;
}

template <class T> STREAMSCHED_INLINE auto shuffle(Mask mask, T given, int source) {
    auto value = promote(given);
    u64 bits = exchange(STREAMSCHED_SHUFFLE, mask, value, source);
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
    return value;
}

}  // namespace streamsched

STREAMSCHED_INLINE streamsched::Mask __ballot_sync(streamsched::Mask mask, int vote) {
    return streamsched::exchange(STREAMSCHED_BALLOT, mask, vote);
}
STREAMSCHED_INLINE void __syncwarp(streamsched::Mask mask = -1) { __ballot_sync(mask, 0); }
STREAMSCHED_INLINE streamsched::Mask __activemask() { return streamsched::active_lanes(); }
STREAMSCHED_INLINE int __any_sync(streamsched::Mask mask, int vote) {
    return __ballot_sync(mask, vote) != 0;
}
STREAMSCHED_INLINE int __all_sync(streamsched::Mask mask, int vote) {
    return !__any_sync(mask, !vote);
}
STREAMSCHED_INLINE int __uni_sync(streamsched::Mask mask, int vote) {
    return __any_sync(mask, vote) == __all_sync(mask, vote);
}

template <class T>
STREAMSCHED_INLINE streamsched::Mask __match_any_sync(streamsched::Mask mask, T value) {
    return streamsched::exchange(STREAMSCHED_MATCH, mask, value);
}
template <class T>
STREAMSCHED_INLINE streamsched::Mask __match_all_sync(streamsched::Mask mask, T value, int* same) {
    streamsched::Mask present = __ballot_sync(mask, 1);
    *same = __match_any_sync(mask, value) == present;
    return *same ? mask : 0;
}

// A warp is cut into segments of `width` lanes. A lane whose source is out of reach keeps its
// value.
template <class T> STREAMSCHED_INLINE auto __shfl_sync(streamsched::Mask mask, T value,
                                                       int source, int width = warpSize) {
    return streamsched::shuffle(mask, value,
                                (streamsched::lane() & -width) | (source & (width - 1)));
}
template <class T> STREAMSCHED_INLINE auto __shfl_up_sync(streamsched::Mask mask, T value,
                                                          unsigned delta, int width = warpSize) {
    int lane = streamsched::lane(), source = lane - int(delta % warpSize);
    return streamsched::shuffle(mask, value, source < (lane & -width) ? lane : source);
}
template <class T> STREAMSCHED_INLINE auto __shfl_down_sync(streamsched::Mask mask, T value,
                                                            unsigned delta, int width = warpSize) {
    int lane = streamsched::lane(), source = lane + int(delta % warpSize);
    return streamsched::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}
template <class T> STREAMSCHED_INLINE auto __shfl_xor_sync(streamsched::Mask mask, T value,
                                                           int flip, int width = warpSize) {
    int lane = streamsched::lane(), source = lane ^ (flip & (warpSize - 1));
    return streamsched::shuffle(mask, value, source > (lane | (width - 1)) ? lane : source);
}

#define STREAMSCHED_REDUCE(name, combined)                                                      \
    template <class T> static T __reduce_##name##_sync(streamsched::Mask mask, T value) {       \
        static_assert(sizeof(T) == 4 && T(0.5) == 0, "a warp reduction takes 32-bit integers"); \
        streamsched::Mask lanes = __ballot_sync(mask, 1);                                       \
        T a = __shfl_sync(mask, value, __builtin_ctzll(lanes));                                 \
        while (lanes &= lanes - 1) {                                                            \
            T b = __shfl_sync(mask, value, __builtin_ctzll(lanes));                             \
            a = combined;                                                                       \
        }                                                                                       \
        return a;                                                                               \
    }

STREAMSCHED_REDUCE(add, unsigned(a) + unsigned(b))
STREAMSCHED_REDUCE(min, a < b ? a : b)
STREAMSCHED_REDUCE(max, a < b ? b : a)
STREAMSCHED_REDUCE(and, a & b)
STREAMSCHED_REDUCE(or, a | b)
STREAMSCHED_REDUCE(xor, a ^ b)

// HIP's forms take no mask. Here they need every lane that has not exited.
#if STREAMSCHED_WARP_SIZE == 64
template <class... A> STREAMSCHED_INLINE auto __shfl(A... a) { return __shfl_sync(-1, a...); }
template <class... A> STREAMSCHED_INLINE auto __shfl_up(A... a) { return __shfl_up_sync(-1, a...); }
template <class... A> STREAMSCHED_INLINE auto __shfl_down(A... a) {
    return __shfl_down_sync(-1, a...);
}
template <class... A> STREAMSCHED_INLINE auto __shfl_xor(A... a) {
    return __shfl_xor_sync(-1, a...);
}
STREAMSCHED_INLINE streamsched::Mask __ballot(int vote) { return __ballot_sync(-1, vote); }
STREAMSCHED_INLINE int __any(int vote) { return __any_sync(-1, vote); }
STREAMSCHED_INLINE int __all(int vote) { return __all_sync(-1, vote); }
#endif
