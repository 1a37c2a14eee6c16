// <cuda/std/utility>

#pragma once

#include "type_traits.h"

namespace cuda::std {

using ::std::forward, ::std::initializer_list, ::std::move;

template <class T, class U = T> constexpr T exchange(T& place, U&& value) {
    T old = cuda::std::move(place);
    place = cuda::std::forward<U>(value);
    return old;
}
template <class T> constexpr void swap(T& a, T& b) {
    b = cuda::std::exchange(a, cuda::std::move(b));
}

template <class T, T... I> struct integer_sequence {
    using value_type = T;
    static constexpr size_t size() { return sizeof...(I); }
};
#ifdef __clang__
template <class T, T N> using make_integer_sequence = __make_integer_seq<integer_sequence, T, N>;
#else
template <class T, T N> using make_integer_sequence = integer_sequence<T, __integer_pack(N)...>;
#endif
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;
template <class... T> using index_sequence_for = make_index_sequence<sizeof...(T)>;

template <class T, class U> struct pair {
    using first_type = T;
    using second_type = U;
    T first{};
    U second{};

    constexpr pair() = default;
    constexpr pair(const T& first, const U& second) : first(first), second(second) {}
    template <class A, class B>
    constexpr pair(const pair<A, B>& other) : first(other.first), second(other.second) {}

    constexpr bool operator==(const pair& b) const {
        return first == b.first && second == b.second;
    }
    constexpr bool operator!=(const pair& b) const { return !(*this == b); }
    constexpr bool operator<(const pair& b) const {
        return first < b.first || (!(b.first < first) && second < b.second);
    }
    constexpr bool operator>(const pair& b) const { return b < *this; }
};
template <class T, class U> constexpr pair<T, U> make_pair(T first, U second) {
    return {first, second};
}

}  // namespace cuda::std
