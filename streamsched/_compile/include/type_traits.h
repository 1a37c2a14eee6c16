// <cuda/std/type_traits>

#pragma once

namespace cuda::std {

using ::ptrdiff_t;
using ::size_t;
using nullptr_t = decltype(nullptr);

template <class T, T Value> struct integral_constant {
    using value_type = T;
    using type = integral_constant;
    static constexpr T value = Value;
    constexpr operator T() const { return Value; }
    constexpr T operator()() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class...> using void_t = void;
template <class T> struct type_identity {
    using type = T;
};
template <class T> using type_identity_t = typename type_identity<T>::type;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> : type_identity<T> {};
template <bool If, class T = void> using enable_if_t = typename enable_if<If, T>::type;

template <bool, class T, class> struct conditional : type_identity<T> {};
template <class T, class U> struct conditional<false, T, U> : type_identity<U> {};
template <bool If, class T, class U> using conditional_t = typename conditional<If, T, U>::type;

template <class T> T&& __declval(int);
template <class T> T __declval(long);
template <class T> decltype(__declval<T>(0)) declval() noexcept;

constexpr bool is_constant_evaluated() { return __builtin_is_constant_evaluated(); }

// Each defines a trait and its shorthand. Those that take a pattern make an exception for it.
#define STREAMSCHED_TYPE(name, ...)                                                                \
    template <class T> struct name : type_identity<__VA_ARGS__> {};                                \
    template <class T> using name##_t = typename name<T>::type
#define STREAMSCHED_STRIP(name, pattern)                                                           \
    STREAMSCHED_TYPE(name, T);                                                                     \
    template <class T> struct name<pattern> : type_identity<T> {}
#define STREAMSCHED_TEST(name, ...)                                                                \
    template <class T> struct name : bool_constant<(__VA_ARGS__)> {};                              \
    template <class T> inline constexpr bool name##_v = name<T>::value
#define STREAMSCHED_PATTERN(name, pattern)                                                         \
    STREAMSCHED_TEST(name, false);                                                                 \
    template <class T> struct name<pattern> : true_type {}
#define STREAMSCHED_RELATION(name, ...)                                                            \
    template <class T, class... U> struct name : bool_constant<(__VA_ARGS__)> {};                  \
    template <class T, class... U> inline constexpr bool name##_v = name<T, U...>::value

STREAMSCHED_STRIP(remove_const, const T);
STREAMSCHED_STRIP(remove_volatile, volatile T);
STREAMSCHED_TYPE(remove_cv, remove_const_t<remove_volatile_t<T>>);
STREAMSCHED_STRIP(remove_reference, T&);
template <class T> struct remove_reference<T&&> : type_identity<T> {};
STREAMSCHED_TYPE(remove_cvref, remove_cv_t<remove_reference_t<T>>);
STREAMSCHED_STRIP(remove_extent, T[]);
template <class T, size_t N> struct remove_extent<T[N]> : type_identity<T> {};
STREAMSCHED_STRIP(remove_all_extents, T[]);
template <class T, size_t N> struct remove_all_extents<T[N]> : remove_all_extents<T> {};
STREAMSCHED_STRIP(remove_pointer, T*);
template <class T> struct remove_pointer<T* const> : type_identity<T> {};
template <class T> struct remove_pointer<T* volatile> : type_identity<T> {};
template <class T> struct remove_pointer<T* const volatile> : type_identity<T> {};
STREAMSCHED_TYPE(add_const, const T);
STREAMSCHED_TYPE(add_volatile, volatile T);
STREAMSCHED_TYPE(add_cv, const volatile T);
STREAMSCHED_TYPE(add_pointer, remove_reference_t<T>*);
STREAMSCHED_TYPE(add_lvalue_reference, T&);
STREAMSCHED_TYPE(add_rvalue_reference, T&&);
STREAMSCHED_TYPE(underlying_type, __underlying_type(T));

template <class T, class U> struct is_same : bool_constant<__is_same(T, U)> {};
template <class T, class U> inline constexpr bool is_same_v = __is_same(T, U);
template <class T, class... U>
inline constexpr bool __is_among = (is_same_v<remove_cv_t<T>, U> || ...);

STREAMSCHED_PATTERN(is_const, const T);
STREAMSCHED_PATTERN(is_volatile, volatile T);
STREAMSCHED_PATTERN(is_lvalue_reference, T&);
STREAMSCHED_PATTERN(is_rvalue_reference, T&&);
STREAMSCHED_TEST(is_reference, !is_same_v<T, remove_reference_t<T>>);
STREAMSCHED_TEST(is_pointer, !is_same_v<T, remove_pointer_t<T>>);
STREAMSCHED_TEST(is_array, !is_same_v<T, remove_extent_t<T>>);
STREAMSCHED_TEST(is_function, !is_const_v<const T> && !is_reference_v<T>);
STREAMSCHED_TEST(is_void, __is_among<T, void>);
STREAMSCHED_TEST(is_null_pointer, __is_among<T, nullptr_t>);
STREAMSCHED_TEST(is_floating_point, __is_among<T, float, double, long double>);
STREAMSCHED_TEST(is_integral,
                 __is_among<T, bool, char, signed char, unsigned char, wchar_t, char16_t, char32_t,
                            short, unsigned short, int, unsigned, long, unsigned long, long long,
                            unsigned long long, __int128, unsigned __int128>);
STREAMSCHED_TEST(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>);
STREAMSCHED_TEST(is_fundamental, is_arithmetic_v<T> || is_void_v<T> || is_null_pointer_v<T>);
STREAMSCHED_TEST(is_enum, __is_enum(T));
STREAMSCHED_TEST(is_class, __is_class(T));
STREAMSCHED_TEST(is_union, __is_union(T));
STREAMSCHED_TEST(is_object, !is_function_v<T> && !is_reference_v<T> && !is_void_v<T>);
STREAMSCHED_TEST(is_scalar, is_object_v<T> && !is_array_v<T> && !__is_class(T) && !__is_union(T));
STREAMSCHED_TEST(is_signed, conditional_t<is_arithmetic_v<T>, T, bool>(-1) < 0);
STREAMSCHED_TEST(is_unsigned, is_arithmetic_v<T> && !is_signed_v<T>);
STREAMSCHED_TEST(is_empty, __is_empty(T));
STREAMSCHED_TEST(is_aggregate, __is_aggregate(T));
STREAMSCHED_TEST(is_pod, __is_pod(T));
STREAMSCHED_TEST(is_trivial, __is_trivial(T));
STREAMSCHED_TEST(is_trivially_copyable, __is_trivially_copyable(T));
STREAMSCHED_TEST(is_standard_layout, __is_standard_layout(T));
STREAMSCHED_TEST(is_default_constructible, __is_constructible(T));
STREAMSCHED_TEST(is_copy_constructible, __is_constructible(T, const T&));
STREAMSCHED_TEST(negation, !T::value);

template <class To, class From>
auto __converts(int) -> decltype(declval<void (*)(To)>()(declval<From>()), true_type());
template <class To, class From> bool_constant<is_void_v<To> && is_void_v<From>> __converts(long);

STREAMSCHED_RELATION(is_convertible, decltype(__converts<U..., T>(0))::value);
STREAMSCHED_RELATION(is_base_of, __is_base_of(T, U) && ...);
STREAMSCHED_RELATION(is_assignable, __is_assignable(T, U) && ...);
STREAMSCHED_RELATION(is_constructible, __is_constructible(T, U...));

template <class... T> struct conjunction : true_type {};
template <class T, class... U>
struct conjunction<T, U...> : conditional_t<bool(T::value), conjunction<U...>, T> {};
template <class... T> inline constexpr bool conjunction_v = conjunction<T...>::value;
template <class... T> struct disjunction : false_type {};
template <class T, class... U>
struct disjunction<T, U...> : conditional_t<bool(T::value), T, disjunction<U...>> {};
template <class... T> inline constexpr bool disjunction_v = disjunction<T...>::value;

template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};
template <class T> inline constexpr size_t alignment_of_v = alignof(T);

template <class T, class U = remove_reference_t<T>>
using __decayed = typename conditional_t<is_array_v<U> || is_function_v<U>,
                                         add_pointer<remove_extent_t<U>>, remove_cv<U>>::type;
STREAMSCHED_TYPE(decay, __decayed<T>);

template <class T, class... U> struct common_type : decay<T> {};
template <class T, class U, class... V>
struct common_type<T, U, V...> : common_type<decltype(true ? declval<T>() : declval<U>()), V...> {};
template <class... T> using common_type_t = typename common_type<T...>::type;

template <class F, class... A> using invoke_result_t = decltype(declval<F>()(declval<A>()...));
template <class F, class... A> struct invoke_result : type_identity<invoke_result_t<F, A...>> {};

// The first of the others that is as wide as T, though `long long` stays that.
template <class T, class Char, class Short, class Int, class Long, class LongLong, class Huge>
using __as_wide = conditional_t<
    __is_among<T, long long, unsigned long long>, LongLong,
    conditional_t<(sizeof(T) <= 2), conditional_t<sizeof(T) == 1, Char, Short>,
                  conditional_t<sizeof(T) == 4, Int, conditional_t<sizeof(T) == 8, Long, Huge>>>>;
STREAMSCHED_TYPE(make_signed, __as_wide<T, signed char, short, int, long, long long, __int128>);
STREAMSCHED_TYPE(make_unsigned, __as_wide<T, unsigned char, unsigned short, unsigned, unsigned long,
                                          unsigned long long, unsigned __int128>);
template <class T> struct make_signed<const T> : add_const<make_signed_t<T>> {};
template <class T> struct make_unsigned<const T> : add_const<make_unsigned_t<T>> {};

}  // namespace cuda::std
