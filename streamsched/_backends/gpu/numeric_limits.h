// <limits>, for the built-in arithmetic types.
#pragma once

#define STREAMSCHED_CONSTANT(T, name, value) \
    __host__ __device__ static constexpr T name() { return value; }

namespace std {

template <class T> struct numeric_limits {
    static constexpr bool is_integer = true, has_infinity = false, is_signed = T(-1) < T(1);
    static constexpr int digits = 8 * sizeof(T) - is_signed;
    static_assert(T(1) / T(2) == T(0), "numeric_limits knows only the built-in types");
    STREAMSCHED_CONSTANT(T, max, T(~0ULL >> (64 - digits)))
    STREAMSCHED_CONSTANT(T, min, T(is_signed ? ~max() : 0))
    STREAMSCHED_CONSTANT(T, lowest, min())
};

#define STREAMSCHED_FLOAT_LIMITS(T, PREFIX, DIGITS)                                       \
    template <> struct numeric_limits<T> {                                                \
        static constexpr bool is_integer = false, has_infinity = true, is_signed = true;  \
        static constexpr int digits = DIGITS;                                             \
        STREAMSCHED_CONSTANT(T, max, PREFIX##_MAX)                                        \
        STREAMSCHED_CONSTANT(T, min, PREFIX##_MIN)                                        \
        STREAMSCHED_CONSTANT(T, lowest, -PREFIX##_MAX)                                    \
        STREAMSCHED_CONSTANT(T, epsilon, PREFIX##_EPSILON)                                \
        STREAMSCHED_CONSTANT(T, infinity, INFINITY)                                       \
        STREAMSCHED_CONSTANT(T, quiet_NaN, NAN)                                           \
    };
STREAMSCHED_FLOAT_LIMITS(float, FLT, 24)
STREAMSCHED_FLOAT_LIMITS(double, DBL, 53)

}  // namespace std

#undef STREAMSCHED_FLOAT_LIMITS
#undef STREAMSCHED_CONSTANT
