// Vector types, with a GPU's sizes and alignments.

#define STREAMSCHED_VECTORS(name, T)                                                               \
    struct name##1 { T x; };                                                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                             \
    struct name##3 { T x, y, z; };                                                                 \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                  \
    STREAMSCHED_INLINE name##1 make_##name##1(T x) { return {x}; }                                 \
    STREAMSCHED_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
    STREAMSCHED_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
    STREAMSCHED_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

STREAMSCHED_VECTORS(char, signed char)
STREAMSCHED_VECTORS(uchar, unsigned char)
STREAMSCHED_VECTORS(short, short)
STREAMSCHED_VECTORS(ushort, unsigned short)
STREAMSCHED_VECTORS(int, int)
STREAMSCHED_VECTORS(uint, unsigned)
STREAMSCHED_VECTORS(long, long)
STREAMSCHED_VECTORS(ulong, unsigned long)
STREAMSCHED_VECTORS(longlong, long long)
STREAMSCHED_VECTORS(ulonglong, unsigned long long)
STREAMSCHED_VECTORS(float, float)
STREAMSCHED_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
