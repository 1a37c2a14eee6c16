// <cuda/std/tuple>

#pragma once

#include "utility.h"

namespace cuda::std {

template <size_t I, class T> struct __leaf {
    T value;
};

template <class Indices, class... T> struct __leaves;
template <size_t... I, class... T> struct __leaves<index_sequence<I...>, T...> : __leaf<I, T>... {
    template <class... U> constexpr void assign(const __leaves<index_sequence<I...>, U...>& other) {
        ((__leaf<I, T>::value = static_cast<const __leaf<I, U>&>(other).value), ...);
    }
};

template <class... T> struct tuple : __leaves<index_sequence_for<T...>, T...> {
    using __base = __leaves<index_sequence_for<T...>, T...>;
    constexpr tuple() : __base{} {}
    template <class = void> constexpr tuple(const T&... values) : __base{{values}...} {}
    template <class... U> constexpr tuple& operator=(const tuple<U...>& other) {
        return this->assign(other), *this;
    }
};

template <class... T> tuple(T...) -> tuple<T...>;
template <class... T> constexpr tuple<T...> make_tuple(T... values) { return {values...}; }
template <class... T> constexpr tuple<T&...> tie(T&... places) { return {places...}; }

template <size_t I, class T> constexpr T& get(__leaf<I, T>& leaf) { return leaf.value; }
template <size_t I, class T> constexpr const T& get(const __leaf<I, T>& leaf) { return leaf.value; }
template <size_t I, class T> constexpr T&& get(__leaf<I, T>&& leaf) {
    return static_cast<T&&>(leaf.value);
}

template <size_t I, class T> type_identity<T> __element(const __leaf<I, T>&);
template <size_t I, class T> struct tuple_element : decltype(__element<I>(declval<T>())) {};
template <size_t I, class T> struct tuple_element<I, const T> {
    using type = const typename tuple_element<I, T>::type;
};
template <size_t I, class T> using tuple_element_t = typename tuple_element<I, T>::type;

template <class T> struct tuple_size;
template <class... T> struct tuple_size<tuple<T...>> : integral_constant<size_t, sizeof...(T)> {};
template <class... T> struct tuple_size<const tuple<T...>> : tuple_size<tuple<T...>> {};
template <class T> inline constexpr size_t tuple_size_v = tuple_size<T>::value;

}  // namespace cuda::std

// Structured bindings look here.
namespace std {
template <class T> struct tuple_size;
template <size_t I, class T> struct tuple_element;

#define STREAMSCHED_BINDINGS(Tuple)                                                                \
    template <class... T> struct tuple_size<Tuple> : cuda::std::tuple_size<Tuple> {};              \
    template <size_t I, class... T>                                                                \
    struct tuple_element<I, Tuple> : cuda::std::tuple_element<I, Tuple> {}

STREAMSCHED_BINDINGS(cuda::std::tuple<T...>);
STREAMSCHED_BINDINGS(const cuda::std::tuple<T...>);
}  // namespace std
