// Arithmetic and conversions that round towards zero, up or down.

extern "C" __attribute__((visibility("default"))) int fesetround(int) noexcept;

namespace streamsched {

#ifdef __x86_64__
enum Direction { rz = 0xc00, ru = 0x800, rd = 0x400 };
#else
enum Direction { rz = 0xc00000, ru = 0x400000, rd = 0x800000 };
#endif

// Volatile operands and a volatile result keep the work between the two calls.
template <class T, class From, class Work>
STREAMSCHED_INLINE T directed(Direction direction, Work work, From x, From y = 0, From z = 0) {
    volatile From operands[] = {x, y, z};
    fesetround(direction);
    volatile T result = work(operands[0], operands[1], operands[2]);
    fesetround(0);
    return result;
}

}  // namespace streamsched

#define STREAMSCHED_DIRECTION(name, direction, T, From, value)                                     \
    template <class... A> STREAMSCHED_INLINE T name##_##direction(A... operands) {                 \
        auto work = [](From x, From y, From z) -> T { return value; };                             \
        return streamsched::directed<T, From>(streamsched::direction, work, operands...);          \
    }
#define STREAMSCHED_DIRECTED(name, ...)                                                            \
    STREAMSCHED_DIRECTION(name, rz, __VA_ARGS__)                                                   \
    STREAMSCHED_DIRECTION(name, ru, __VA_ARGS__)                                                   \
    STREAMSCHED_DIRECTION(name, rd, __VA_ARGS__)
#define STREAMSCHED_DIRECTED_ARITHMETIC(T, p, fused, name)                                         \
    STREAMSCHED_DIRECTED(__##p##add, T, T, x + y)                                                  \
    STREAMSCHED_DIRECTED(__##p##sub, T, T, x - y)                                                  \
    STREAMSCHED_DIRECTED(__##p##mul, T, T, (x * y))                                                \
    STREAMSCHED_DIRECTED(__##p##div, T, T, x / y)                                                  \
    STREAMSCHED_DIRECTED(__##p##rcp, T, T, 1 / x)                                                  \
    STREAMSCHED_DIRECTED(__##p##sqrt, T, T, sqrt(x))                                               \
    STREAMSCHED_DIRECTED(fused, T, T, fma(x, y, z))                                                \
    STREAMSCHED_DIRECTED(__ll2##name, T, long long, x)                                             \
    STREAMSCHED_DIRECTED(__ull2##name, T, streamsched::u64, x ? T(x) : 0)

STREAMSCHED_DIRECTED_ARITHMETIC(float, f, __fmaf, float)
STREAMSCHED_DIRECTED_ARITHMETIC(double, d, __fma, double)
STREAMSCHED_DIRECTED(__int2float, float, int, x)
STREAMSCHED_DIRECTED(__uint2float, float, unsigned, x)
STREAMSCHED_DIRECTED(__double2float, float, double, x)
