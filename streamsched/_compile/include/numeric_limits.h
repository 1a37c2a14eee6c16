// <limits>, for the built-in arithmetic types.
#pragma once

#define STREAMSCHED_CONSTANT(_Tp, name, value)                                                     \
    __host__ __device__ static constexpr _Tp name() { return value; }

namespace std {

template <class _Tp> struct numeric_limits {
    static constexpr bool is_integer = true, has_infinity = false, is_signed = _Tp(-1) < _Tp(1);
    static constexpr int digits = 8 * sizeof(_Tp) - is_signed;
    static_assert(_Tp(1) / _Tp(2) == _Tp(0), "numeric_limits knows only the built-in types");
    STREAMSCHED_CONSTANT(_Tp, max, _Tp(~0ULL >> (64 - digits)))
    STREAMSCHED_CONSTANT(_Tp, min, _Tp(is_signed ? ~max() : 0))
    STREAMSCHED_CONSTANT(_Tp, lowest, min())
};

#define STREAMSCHED_FLOAT_LIMITS(_Tp, PREFIX, DIGITS)                                              \
    template <> struct numeric_limits<_Tp> {                                                       \
        static constexpr bool is_integer = false, has_infinity = true, is_signed = true;           \
        static constexpr int digits = DIGITS;                                                      \
        STREAMSCHED_CONSTANT(_Tp, max, PREFIX##_MAX)                                               \
        STREAMSCHED_CONSTANT(_Tp, min, PREFIX##_MIN)                                               \
        STREAMSCHED_CONSTANT(_Tp, lowest, -PREFIX##_MAX)                                           \
        STREAMSCHED_CONSTANT(_Tp, epsilon, PREFIX##_EPSILON)                                       \
        STREAMSCHED_CONSTANT(_Tp, infinity, INFINITY)                                              \
        STREAMSCHED_CONSTANT(_Tp, quiet_NaN, NAN)                                                  \
    };
STREAMSCHED_FLOAT_LIMITS(float, FLT, 24)
STREAMSCHED_FLOAT_LIMITS(double, DBL, 53)

}  // namespace std

#undef STREAMSCHED_FLOAT_LIMITS
#undef STREAMSCHED_CONSTANT
