// <cuda/std/array>

#pragma once

#include "utility.h"

namespace cuda::std {

template <class T, size_t N> struct array {
    using value_type = T;
    using size_type = size_t;
    using iterator = T*;
    using const_iterator = const T*;

    T __elements[N ? N : 1];

    static constexpr size_t size() { return N; }
    static constexpr bool empty() { return !N; }
    constexpr void fill(const T& value) {
        for (T& element : *this) element = value;
    }

#define STREAMSCHED_ACCESSORS(qualifier)                                                           \
    constexpr qualifier T& operator[](size_t i) qualifier { return __elements[i]; }                \
    constexpr qualifier T& front() qualifier { return __elements[0]; }                             \
    constexpr qualifier T& back() qualifier { return __elements[N - 1]; }                          \
    constexpr qualifier T* data() qualifier { return __elements; }                                 \
    constexpr qualifier T* begin() qualifier { return __elements; }                                \
    constexpr qualifier T* end() qualifier { return __elements + N; }

    STREAMSCHED_ACCESSORS()
    STREAMSCHED_ACCESSORS(const)
};

template <class T, class... U> array(T, U...) -> array<T, 1 + sizeof...(U)>;

template <size_t I, class T, size_t N> constexpr T& get(array<T, N>& all) { return all[I]; }
template <size_t I, class T, size_t N> constexpr const T& get(const array<T, N>& all) {
    return all[I];
}

}  // namespace cuda::std
