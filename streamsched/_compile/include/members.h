// Lists the members of the structs that a kernel takes. It follows signature.h, and keeps its
// rules.
//
// Each type becomes rows, parents first. Only a plain aggregate has children. C++ cannot ask
// whether a structured binding would compile, so a rare struct is an error here, and the caller
// then asks again without looking.

template <class Type, streamsched_traits::Fact... Facts> struct streamsched_row {};
template <class... Row> struct streamsched_rows {};

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wundefined-var-template"
#pragma clang diagnostic ignored "-Wundefined-internal"
#elif defined(__CUDACC_RTC__)
#pragma nv_diag_suppress 20044
#endif

namespace streamsched_traits {

template <class... Type> struct Members<false, Type...> : Bare<streamsched_rows<>> {};

#if __cplusplus < 201703L
template <class... Type> struct Members<true, Type...> : Members<false> {};
#else

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
#define STREAMSCHED_CONSTEXPR __host__ __device__ constexpr
#else
#define STREAMSCHED_CONSTEXPR constexpr
#endif

enum : Fact { too_many = 24, largest_struct = 32768 };

template <class... Member> struct Places {
    Fact offsets[sizeof...(Member) + 1];  // The last is 0 if all were found.
};

// Offsets come from comparing addresses, since offsetof needs names. NVRTC compares across a union
// only if it cannot see the object, which is therefore never defined.
template <class Type> union Overlay {
    char bytes[sizeof(Type)];
    Type value;
};
template <class Type> struct Unseen {
    static const Overlay<Type> object;
};

template <class Type, class... Member> STREAMSCHED_CONSTEXPR auto locate(const Member&... member) {
    const void* const starts[] = {(const void*)__builtin_addressof(member)...};
    const Fact sizes[] = {sizeof(Member)...};
    Places<Member...> places{};
    for (Fact index = 0, at = 0; index < sizeof...(Member); at += sizes[index++]) {
        while (at < sizeof(Type) && starts[index] != &Unseen<Type>::object.bytes[at]) ++at;
        places.offsets[index] = at;
        places.offsets[sizeof...(Member)] |= at >= sizeof(Type);
    }
    return places;
}

// Converts to what a structured binding cannot take: a base class, or what may be an anonymous
// union.
template <class Type> struct Obstacle {
    template <class To, class = Is<1 / Fact(__is_base_of(To, Type) || __is_union(To))>>
    STREAMSCHED_CONSTEXPR operator To() const;
};

// Whether an aggregate has a member of this number, and whether that is an obstacle.
template <class Type, Fact Count, class = Is<1>> struct Has : Is<0> {};
template <class Type, Fact Count, class = Is<1>> struct Stops : Is<0> {};
template <Fact Count> struct Binding {
    template <class Type> static STREAMSCHED_CONSTEXPR Places<> places() { return {}; }
};

// clang-format off
#define STREAMSCHED_UP_TO_1(each)
#define STREAMSCHED_UP_TO_2(each) STREAMSCHED_UP_TO_1(each) each(1),
#define STREAMSCHED_UP_TO_3(each) STREAMSCHED_UP_TO_2(each) each(2),
#define STREAMSCHED_UP_TO_4(each) STREAMSCHED_UP_TO_3(each) each(3),
#define STREAMSCHED_UP_TO_5(each) STREAMSCHED_UP_TO_4(each) each(4),
#define STREAMSCHED_UP_TO_6(each) STREAMSCHED_UP_TO_5(each) each(5),
#define STREAMSCHED_UP_TO_7(each) STREAMSCHED_UP_TO_6(each) each(6),
#define STREAMSCHED_UP_TO_8(each) STREAMSCHED_UP_TO_7(each) each(7),
#define STREAMSCHED_UP_TO_9(each) STREAMSCHED_UP_TO_8(each) each(8),
#define STREAMSCHED_UP_TO_10(each) STREAMSCHED_UP_TO_9(each) each(9),
#define STREAMSCHED_UP_TO_11(each) STREAMSCHED_UP_TO_10(each) each(10),
#define STREAMSCHED_UP_TO_12(each) STREAMSCHED_UP_TO_11(each) each(11),
#define STREAMSCHED_UP_TO_13(each) STREAMSCHED_UP_TO_12(each) each(12),
#define STREAMSCHED_UP_TO_14(each) STREAMSCHED_UP_TO_13(each) each(13),
#define STREAMSCHED_UP_TO_15(each) STREAMSCHED_UP_TO_14(each) each(14),
#define STREAMSCHED_UP_TO_16(each) STREAMSCHED_UP_TO_15(each) each(15),
#define STREAMSCHED_UP_TO_17(each) STREAMSCHED_UP_TO_16(each) each(16),
#define STREAMSCHED_UP_TO_18(each) STREAMSCHED_UP_TO_17(each) each(17),
#define STREAMSCHED_UP_TO_19(each) STREAMSCHED_UP_TO_18(each) each(18),
#define STREAMSCHED_UP_TO_20(each) STREAMSCHED_UP_TO_19(each) each(19),
#define STREAMSCHED_UP_TO_21(each) STREAMSCHED_UP_TO_20(each) each(20),
#define STREAMSCHED_UP_TO_22(each) STREAMSCHED_UP_TO_21(each) each(21),
#define STREAMSCHED_UP_TO_23(each) STREAMSCHED_UP_TO_22(each) each(22),
#define STREAMSCHED_UP_TO_24(each) STREAMSCHED_UP_TO_23(each) each(23),
#define STREAMSCHED_EMPTY(number) {}
#define STREAMSCHED_NAME(number) member_##number
#define STREAMSCHED_TAKES(count, last) \
    Is<(sizeof(Type{STREAMSCHED_UP_TO_##count(STREAMSCHED_EMPTY) last}) > 0)>
#define STREAMSCHED_MEMBERS(count)                                                                 \
    template <class Type> struct Has<Type, count, STREAMSCHED_TAKES(count, {})> : Is<1> {};        \
    template <class Type>                                                                          \
    struct Stops<Type, count, STREAMSCHED_TAKES(count, Obstacle<Type>())> : Is<1> {};              \
    template <> struct Binding<count> {                                                            \
        template <class Type> static STREAMSCHED_CONSTEXPR auto places() {                         \
            auto& [STREAMSCHED_UP_TO_##count(STREAMSCHED_NAME) last] = Unseen<Type>::object.value; \
            return locate<Type>(STREAMSCHED_UP_TO_##count(STREAMSCHED_NAME) last);                 \
        }                                                                                          \
    }
STREAMSCHED_MEMBERS(1); STREAMSCHED_MEMBERS(2); STREAMSCHED_MEMBERS(3); STREAMSCHED_MEMBERS(4);
STREAMSCHED_MEMBERS(5); STREAMSCHED_MEMBERS(6); STREAMSCHED_MEMBERS(7); STREAMSCHED_MEMBERS(8);
STREAMSCHED_MEMBERS(9); STREAMSCHED_MEMBERS(10); STREAMSCHED_MEMBERS(11); STREAMSCHED_MEMBERS(12);
STREAMSCHED_MEMBERS(13); STREAMSCHED_MEMBERS(14); STREAMSCHED_MEMBERS(15); STREAMSCHED_MEMBERS(16);
STREAMSCHED_MEMBERS(17); STREAMSCHED_MEMBERS(18); STREAMSCHED_MEMBERS(19); STREAMSCHED_MEMBERS(20);
STREAMSCHED_MEMBERS(21); STREAMSCHED_MEMBERS(22); STREAMSCHED_MEMBERS(23); STREAMSCHED_MEMBERS(24);
// clang-format on

// Its number of members, or 0 if they cannot be listed. The last `Has` only says "too many".
template <class Type, Fact Count = 0, bool = Has<Type, Count + 1>::value>
struct Counted : Is<Count == too_many ? 0 : Count> {};
template <class Type, Fact Count>
struct Counted<Type, Count, true>
    : Is<Stops<Type, Count + 1>::value ? 0 : Fact(Counted<Type, Count + 1>::value)> {};

// A bit-field has no address, so that its search is no constant.
template <class Type, Fact Count, class = Is<0>> struct Found : Is<0> {};
template <class Type, Fact Count>
struct Found<Type, Count, Is<Binding<Count>::template places<Type>().offsets[Count]>> : Is<Count> {
};

template <class Type, class = Is<1>> struct Aggregate : Is<0> {};
template <class Type>
struct Aggregate<Type, Is<__is_aggregate(Type) && __is_trivially_copyable(Type)>>
    : Found<Type, Counted<Type>::value> {};

// The likes of std::array bind to their elements, not to their members.
template <class Type, class = Is<1>> struct Plain : Aggregate<Type> {};
template <class Type> struct Plain<Type, Is<(sizeof(typename Type::iterator) > 0)>> : Is<0> {};

template <class Type, bool = __is_class(Type) && (Layout<Type>::size > 1) &&
                             (Layout<Type>::size <= Fact(largest_struct))>
struct Children : Is<0> {};
template <class Type> struct Children<Type, true> : Plain<Type> {};

template <class... Rows> struct Joined : Bare<streamsched_rows<>> {};
template <class Rows> struct Joined<Rows> : Bare<Rows> {};
template <class... First, class... Second, class... Rest>
struct Joined<streamsched_rows<First...>, streamsched_rows<Second...>, Rest...>
    : Joined<streamsched_rows<First..., Second...>, Rest...> {};

// What a member points to does not matter, and may be a type that we cannot spell.
template <class Type> struct Kept : Bare<Type> {};
template <class Type> struct Kept<Type*> : Bare<unsigned long long> {};
template <class Type> struct Kept<Type* __restrict__> : Kept<Type*> {};

template <class Type, Fact Offset> struct Tree;
template <class Type, Fact Index, class Left> struct Branches : Joined<> {};
template <class Type, Fact Index, class Next, class... Rest>
struct Branches<Type, Index, Places<Next, Rest...>>
    : Joined<typename Tree<Next, Binding<Children<Type>::value>::template places<Type>()
                                     .offsets[Index]>::type,
             typename Branches<Type, Index + 1, Places<Rest...>>::type> {};

template <class Type, Fact Offset> struct Tree {
    typedef typename Kept<typename Element<Type>::type>::type One;
    typedef decltype(Binding<Children<One>::value>::template places<One>()) All;
    typedef streamsched_row<One, Offset, Layout<Type>::size, Layout<One>::size, Number<One>::value,
                            Children<One>::value>
        Row;
    typedef typename Joined<streamsched_rows<Row>, typename Branches<One, 0, All>::type>::type type;
};

template <class... Type> struct Members<true, Type...> : Joined<typename Tree<Type, 0>::type...> {};

#endif

}  // namespace streamsched_traits

#ifdef __clang__
#pragma clang diagnostic pop
#endif
