// Turns a kernel's type into a type whose mangled name lists the facts about its parameters.
// It includes nothing, since run-time compilers have no standard library, and it declares no
// function, since they refuse host functions. signature.py reads the result.

namespace streamsched_traits {

// Facts are enumerators, because NVRTC would give each static constant a place in device memory.
typedef unsigned long long Fact;

template <Fact N> struct Is { enum : Fact { value = N }; };

// How a type holds a number, as one of NumPy's kind letters, or 0.
template <class T, bool = __is_enum(T)> struct Number : Is<0> {};
template <class T> struct Number<T, true> : Number<__underlying_type(T)> {};
template <class T> struct Integer : Is<(T(-1) < T(1)) ? 'i' : 'u'> {};
template <> struct Number<bool> : Is<'b'> {};
template <> struct Number<float> : Is<'f'> {};
template <> struct Number<double> : Is<'f'> {};
template <> struct Number<char> : Integer<char> {};
template <> struct Number<wchar_t> : Integer<wchar_t> {};
template <> struct Number<char16_t> : Is<'u'> {};
template <> struct Number<char32_t> : Is<'u'> {};
template <> struct Number<signed char> : Is<'i'> {};
template <> struct Number<short> : Is<'i'> {};
template <> struct Number<int> : Is<'i'> {};
template <> struct Number<long> : Is<'i'> {};
template <> struct Number<long long> : Is<'i'> {};
template <> struct Number<unsigned char> : Is<'u'> {};
template <> struct Number<unsigned short> : Is<'u'> {};
template <> struct Number<unsigned int> : Is<'u'> {};
template <> struct Number<unsigned long> : Is<'u'> {};
template <> struct Number<unsigned long long> : Is<'u'> {};

// Void, functions and incomplete types count as bytes.
template <class T, class = Is<1>> struct Layout { enum : Fact { size = 1, alignment = 1 }; };
template <class T> struct Layout<T, Is<(sizeof(T) > 0)>> {
    enum : Fact { size = sizeof(T), alignment = alignof(T) };
};
template <> struct Layout<void> { enum : Fact { size = 1, alignment = 1 }; };
template <class R, class... P> struct Layout<R(P...)> : Layout<void> {};

// What is left of a type without its qualifiers and array extents.
template <class T> struct Bare { typedef T type; enum : Fact { constant = 0 }; };
template <class T> struct Bare<const T> : Bare<T> { enum : Fact { constant = 1 }; };
template <class T> struct Bare<volatile T> : Bare<T> {};
template <class T> struct Bare<const volatile T> : Bare<const T> {};
template <class T> struct Element : Bare<T> {};
template <class T, decltype(sizeof(0)) N> struct Element<T[N]> : Element<T> {};

enum { by_value, by_pointer, by_reference };
template <class T> struct Passed : Element<T>, Is<by_value> {};
template <class T> struct Passed<T*> : Element<T>, Is<by_pointer> {};
template <class T> struct Passed<T&> : Element<T>, Is<by_reference> {};

}  // namespace streamsched_traits

template <streamsched_traits::Fact...> struct streamsched_facts {};
template <class Facts, class... Parameters> struct streamsched_signature {};

namespace streamsched_traits {

template <class Kernel> struct Describe {
    static_assert(sizeof(Kernel) == 0, "a kernel is a __global__ function that returns void");
};
template <class... P> struct Describe<void (*)(P...)> {
    typedef streamsched_signature<
        streamsched_facts<
            Passed<P>::value..., sizeof(P)..., alignof(P)..., Passed<P>::constant...,
            Number<typename Passed<P>::type>::value...,
            Layout<typename Passed<P>::type>::size...,
            Layout<typename Passed<P>::type>::alignment...>,
        P...> type;
};
#if __cplusplus >= 201703L
template <class... P> struct Describe<void (*)(P...) noexcept> : Describe<void (*)(P...)> {};
#endif

}  // namespace streamsched_traits

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
template <class Signature> __global__ void streamsched_probe() {}
#endif
