// Turns a kernel's type into a type whose mangled name lists the facts about its parameters.
// It includes nothing, since run-time compilers have no standard library, and it declares no
// host function, since they refuse those. Its names are long, since options such as
// -DT=float reach it too. signature.py reads the result.

namespace streamsched_traits {

// Facts are enumerators, because NVRTC would give each static constant a place in device memory.
typedef unsigned long long Fact;

template <Fact Value> struct Is {
    enum : Fact { value = Value };
};

// How a type holds a number, as one of NumPy's kind letters, or 0.
template <class Type, bool = __is_enum(Type)> struct Number : Is<0> {};
template <class Type> struct Number<Type, true> : Number<__underlying_type(Type)> {};
template <class Type> struct Integer : Is<(Type(-1) < Type(1)) ? 'i' : 'u'> {};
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
template <class Type, class = Is<1>> struct Layout {
    enum : Fact { size = 1, alignment = 1 };
};
template <class Type> struct Layout<Type, Is<(sizeof(Type) > 0)>> {
    enum : Fact { size = sizeof(Type), alignment = alignof(Type) };
};
template <> struct Layout<void> {
    enum : Fact { size = 1, alignment = 1 };
};
template <class Result, class... Param> struct Layout<Result(Param...)> : Layout<void> {};

// What is left of a type without its qualifiers and array extents.
template <class Type> struct Bare {
    typedef Type type;
    enum : Fact { constant = 0 };
};
template <class Type> struct Bare<const Type> : Bare<Type> {
    enum : Fact { constant = 1 };
};
template <class Type> struct Bare<volatile Type> : Bare<Type> {};
template <class Type> struct Bare<const volatile Type> : Bare<const Type> {};
template <class Type> struct Element : Bare<Type> {};
template <class Type, decltype(sizeof(0)) Count> struct Element<Type[Count]> : Element<Type> {};

enum { by_value, by_pointer, by_reference };
template <class Type> struct Passed : Element<Type>, Is<by_value> {};
template <class Type> struct Passed<Type*> : Element<Type>, Is<by_pointer> {};
template <class Type> struct Passed<Type&> : Element<Type>, Is<by_reference> {};

// The entries of a table of pointers. Any other parameter has a placeholder.
template <class Type> struct Entry : Bare<char> {};
template <class Type> struct Entry<Type**> : Bare<Type*> {};
template <class Type> struct Entry<Type* const*> : Bare<Type*> {};
template <class Type> struct Entry<Type* __restrict__*> : Bare<Type*> {};
template <class Type> struct Entry<Type* const __restrict__*> : Bare<Type*> {};

// members.h defines it.
template <bool Wanted, class... Type> struct Members;

}  // namespace streamsched_traits

template <streamsched_traits::Fact...> struct streamsched_facts {};
template <class Facts, class... Parameters> struct streamsched_signature {};

namespace streamsched_traits {

template <bool Look, class... Param> struct Signature {
    typedef streamsched_signature<
        streamsched_facts<Passed<Param>::value..., sizeof(Param)..., alignof(Param)...,
                          Passed<Param>::constant...,
                          Number<typename Passed<Param>::type>::value...,
                          Layout<typename Passed<Param>::type>::size...,
                          Layout<typename Passed<Param>::type>::alignment...>,
        Param..., typename Members<Look, typename Passed<Param>::type...>::type>
        type;
};

// `Look` says whether to look into structs.
template <class Kernel, bool Look> struct Describe {
    static_assert(sizeof(Kernel) == 0, "a kernel is a __global__ function that returns void");
};
template <bool Look, class... Param>
struct Describe<void (*)(Param...), Look>
    : Signature<Look, Param..., typename Entry<Param>::type...> {};
#if __cplusplus >= 201703L
template <bool Look, class... Param>
struct Describe<void (*)(Param...) noexcept, Look> : Describe<void (*)(Param...), Look> {};
#endif

}  // namespace streamsched_traits

template <class Signature> __global__ void streamsched_probe() {}
