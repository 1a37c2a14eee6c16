// Atomics, for exactly the types that a GPU has them for.

namespace streamsched {

template <class T, class Change> STREAMSCHED_INLINE T update(T* address, Change change) {
    T old, changed;
    note_poll(address);
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    do changed = change(old);
    while (!__atomic_compare_exchange(address, &old, &changed, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));
    return old;
}

}  // namespace streamsched

#define STREAMSCHED_SCOPES(name)                                                              \
    template <class... A> STREAMSCHED_INLINE auto name##_block(A... a) { return name(a...); } \
    template <class... A> STREAMSCHED_INLINE auto name##_system(A... a) { return name(a...); }
#define STREAMSCHED_FETCH(T, name, builtin)               \
    STREAMSCHED_INLINE T name(T* address, T value) {      \
        streamsched::note_poll(address);                  \
        return builtin(address, value, __ATOMIC_RELAXED); \
    }
// A template, so that it costs nothing to compile unless it is used.
#define STREAMSCHED_UPDATE(T, name, changed)                                      \
    template <class = void> STREAMSCHED_INLINE T name(T* address, T value) {      \
        return streamsched::update(address, [=](T old) -> T { return changed; }); \
    }
#define STREAMSCHED_CAS(T)                                                         \
    STREAMSCHED_INLINE T atomicCAS(T* address, T old, T value) {                   \
        streamsched::note_poll(address);                                           \
        __atomic_compare_exchange_n(address, &old, value, false, __ATOMIC_RELAXED, \
                                    __ATOMIC_RELAXED);                             \
        return old;                                                                \
    }
#define STREAMSCHED_ORDERED(T)                                  \
    STREAMSCHED_FETCH(T, atomicAnd, __atomic_fetch_and)         \
    STREAMSCHED_FETCH(T, atomicOr, __atomic_fetch_or)           \
    STREAMSCHED_FETCH(T, atomicXor, __atomic_fetch_xor)         \
    STREAMSCHED_UPDATE(T, atomicMin, old < value ? old : value) \
    STREAMSCHED_UPDATE(T, atomicMax, old < value ? value : old)
#define STREAMSCHED_INTEGER(T)                          \
    STREAMSCHED_ORDERED(T)                              \
    STREAMSCHED_CAS(T)                                  \
    STREAMSCHED_FETCH(T, atomicAdd, __atomic_fetch_add) \
    STREAMSCHED_FETCH(T, atomicExch, __atomic_exchange_n)

STREAMSCHED_INTEGER(int)
STREAMSCHED_INTEGER(unsigned)
STREAMSCHED_INTEGER(streamsched::u64)
STREAMSCHED_ORDERED(long long)
STREAMSCHED_CAS(unsigned short)
STREAMSCHED_FETCH(int, atomicSub, __atomic_fetch_sub)
STREAMSCHED_FETCH(unsigned, atomicSub, __atomic_fetch_sub)
STREAMSCHED_UPDATE(unsigned, atomicInc, old >= value ? 0 : old + 1)
STREAMSCHED_UPDATE(unsigned, atomicDec, old == 0 || old > value ? value : old - 1)
STREAMSCHED_UPDATE(float, atomicAdd, old + value)
STREAMSCHED_UPDATE(double, atomicAdd, old + value)
STREAMSCHED_UPDATE(float, atomicExch, value)

STREAMSCHED_SCOPES(atomicAdd) STREAMSCHED_SCOPES(atomicSub) STREAMSCHED_SCOPES(atomicExch)
STREAMSCHED_SCOPES(atomicMin) STREAMSCHED_SCOPES(atomicMax) STREAMSCHED_SCOPES(atomicCAS)
STREAMSCHED_SCOPES(atomicInc) STREAMSCHED_SCOPES(atomicDec)
STREAMSCHED_SCOPES(atomicAnd) STREAMSCHED_SCOPES(atomicOr) STREAMSCHED_SCOPES(atomicXor)
