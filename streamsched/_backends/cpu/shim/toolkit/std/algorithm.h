// The extremes of <cuda/std/algorithm>, and <cuda/std/bit>.

#pragma once

#include "utility.h"

namespace cuda::std {

template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& value, const T& low, const T& high) {
    return value < low ? low : high < value ? high : value;
}

template <class To, class From> constexpr To bit_cast(const From& from) {
    return __builtin_bit_cast(To, from);
}

template <class T, class Result = T>
using __for_bits = enable_if_t<is_unsigned_v<T> && sizeof(T) <= 8, Result>;

template <class T> constexpr __for_bits<T, int> popcount(T x) { return __builtin_popcountll(x); }
template <class T> constexpr __for_bits<T, int> bit_width(T x) {
    return x ? 64 - __builtin_clzll(x) : 0;
}
template <class T> constexpr int countl_zero(T x) { return 8 * sizeof x - bit_width(x); }
template <class T> constexpr __for_bits<T, int> countr_zero(T x) {
    return x ? __builtin_ctzll(x) : 8 * sizeof x;
}
template <class T> constexpr int countl_one(T x) { return countl_zero(T(~x)); }
template <class T> constexpr int countr_one(T x) { return countr_zero(T(~x)); }
template <class T> constexpr bool has_single_bit(T x) { return popcount(x) == 1; }
template <class T> constexpr T bit_floor(T x) { return x ? T(1) << (bit_width(x) - 1) : 0; }
template <class T> constexpr T bit_ceil(T x) { return x ? T(1) << bit_width(T(x - 1)) : 1; }
template <class T> constexpr __for_bits<T> rotl(T x, int n) {
    return x << (n & (8 * sizeof x - 1)) | x >> (-n & (8 * sizeof x - 1));
}
template <class T> constexpr T rotr(T x, int n) { return rotl(x, -n); }

}  // namespace cuda::std
