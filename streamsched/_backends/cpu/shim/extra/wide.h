// The widest vector types, as CUDA 13 names them by their alignment.

#define STREAMSCHED_WIDE(name, T)                                                                  \
    struct alignas(16) name##4_16a { T x, y, z, w; };                                              \
    struct alignas(32) name##4_32a { T x, y, z, w; };                                              \
    STREAMSCHED_INLINE name##4_16a make_##name##4_16a(T x, T y, T z, T w) { return {x, y, z, w}; } \
    STREAMSCHED_INLINE name##4_32a make_##name##4_32a(T x, T y, T z, T w) { return {x, y, z, w}; }

STREAMSCHED_WIDE(long, long)
STREAMSCHED_WIDE(ulong, unsigned long)
STREAMSCHED_WIDE(longlong, long long)
STREAMSCHED_WIDE(ulonglong, unsigned long long)
STREAMSCHED_WIDE(double, double)
