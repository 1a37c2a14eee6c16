// <cuda/std/functional>, and the two of <cuda/functional> that reductions use.

#pragma once

#include "utility.h"

#define STREAMSCHED_FUNCTOR(name, Result, value)                                                   \
    template <class T = void> struct name {                                                        \
        constexpr Result operator()(const T& a, const T& b) const { return value; }                \
    };                                                                                             \
    template <> struct name<void> {                                                                \
        template <class T, class U> constexpr auto operator()(const T& a, const U& b) const {      \
            return value;                                                                          \
        }                                                                                          \
    }

namespace cuda {

STREAMSCHED_FUNCTOR(minimum, T, a < b ? a : b);
STREAMSCHED_FUNCTOR(maximum, T, a < b ? b : a);

namespace std {

STREAMSCHED_FUNCTOR(plus, T, a + b);
STREAMSCHED_FUNCTOR(minus, T, a - b);
STREAMSCHED_FUNCTOR(multiplies, T, (a * b));
STREAMSCHED_FUNCTOR(divides, T, a / b);
STREAMSCHED_FUNCTOR(modulus, T, a % b);
STREAMSCHED_FUNCTOR(bit_and, T, (a & b));
STREAMSCHED_FUNCTOR(bit_or, T, a | b);
STREAMSCHED_FUNCTOR(bit_xor, T, a ^ b);
STREAMSCHED_FUNCTOR(logical_and, bool, (a && b));
STREAMSCHED_FUNCTOR(logical_or, bool, a || b);
STREAMSCHED_FUNCTOR(equal_to, bool, a == b);
STREAMSCHED_FUNCTOR(not_equal_to, bool, a != b);
STREAMSCHED_FUNCTOR(less, bool, a < b);
STREAMSCHED_FUNCTOR(less_equal, bool, a <= b);
STREAMSCHED_FUNCTOR(greater, bool, a > b);
STREAMSCHED_FUNCTOR(greater_equal, bool, a >= b);

struct identity {
    template <class T> constexpr T&& operator()(T&& value) const { return static_cast<T&&>(value); }
};

}  // namespace std
}  // namespace cuda
