// What half and bfloat16 share. Each operation is done in double precision and rounded once.

#pragma once

#include "narrow_extras.h"

namespace streamsched {

// A 16-bit float with this many bits of fraction.
template <int Fraction> struct Format {
    static constexpr int bias = (1 << (14 - Fraction)) - 1;
    static constexpr unsigned infinity = 0x7fff >> Fraction << Fraction;

    static float widen(unsigned bits) {
        if (Fraction == 7) return __uint_as_float(bits << 16);
        unsigned magnitude = bits & 0x7fff, moved = magnitude << (23 - Fraction);
        float value = magnitude >= infinity ? __uint_as_float(moved | 0x7f800000)
                                            : __uint_as_float(moved) * 0x1p112f;
        return bits & 0x8000 ? -value : value;
    }

    static unsigned short narrow(double value) {
        if (value != value) return 0x7fff;
        u64 bits = __double_as_longlong(value);
        unsigned sign = bits >> 48 & 0x8000;
        int exponent = max(int(bits >> 52 & 0x7ff) - 1023, 1 - bias);
        if (exponent > bias) return sign | infinity;
        // In units of the last place. A carry out of the fraction raises the exponent, as it
        // should.
        double scale = __longlong_as_double(u64(1023 + Fraction - exponent) << 52);
        return sign | (((exponent + bias - 1) << Fraction) + int(rint(fabs(value) * scale)));
    }

    // Rounds up if `direction` is 1, down if it is -1, and else towards zero.
    static unsigned short narrow(long double value, int direction) {
        if (!direction) direction = value < 0 ? 1 : -1;
        unsigned short nearest = narrow(double(value));
        if (!((value - widen(nearest)) * direction > 0)) return nearest;
        return nearest + (nearest & 0x8000 ? -direction : direction);
    }
};

}  // namespace streamsched

// In these macros T is the type, T2 a pair, and `name` the type as conversions spell it.

#define STREAMSCHED_NARROW_CAST(To) \
    operator To() const { return streamsched::saturate<To>(float(*this)); }

#define STREAMSCHED_NARROW_TYPES(T, T2, Other, Fraction)                                       \
    struct Other;                                                                              \
    struct alignas(2) T##_raw { unsigned short x; };                                           \
    struct alignas(4) T2##_raw { unsigned short x, y; };                                       \
    struct T {                                                                                 \
        using Format = streamsched::Format<Fraction>;                                          \
        unsigned short bits;                                                                   \
        T() = default;                                                                         \
        constexpr T(T##_raw raw) : bits(raw.x) {}                                              \
        template <class U, class = streamsched::Promoted<U>>                                   \
        T(U value) : bits(Format::narrow(double(value))) {}                                    \
        template <class U, typename streamsched::Enable<__is_same(U, Other), int>::type = 0>   \
        explicit T(U other) : T(float(other)) {}                                               \
        template <class = void> void operator=(T##_raw raw) volatile { bits = raw.x; }         \
        operator T##_raw() const volatile { return {bits}; }                                   \
        operator float() const { return Format::widen(bits); }                                 \
        operator bool() const { return bits & 0x7fff; }                                        \
        STREAMSCHED_NARROW_CAST(char) STREAMSCHED_NARROW_CAST(signed char)                     \
        STREAMSCHED_NARROW_CAST(unsigned char) STREAMSCHED_NARROW_CAST(short)                  \
        STREAMSCHED_NARROW_CAST(unsigned short) STREAMSCHED_NARROW_CAST(int)                   \
        STREAMSCHED_NARROW_CAST(unsigned) STREAMSCHED_NARROW_CAST(long)                        \
        STREAMSCHED_NARROW_CAST(unsigned long) STREAMSCHED_NARROW_CAST(long long)              \
        STREAMSCHED_NARROW_CAST(unsigned long long)                                            \
        template <class U, typename streamsched::Enable<__is_same(U, T##_raw), int>::type = 0> \
        T& operator=(U raw) { return bits = raw.x, *this; }                                    \
    };                                                                                         \
    struct alignas(4) T2 {                                                                     \
        T x, y;                                                                                \
        T2() = default;                                                                        \
        constexpr T2(T x, T y) : x(x), y(y) {}                                                 \
        constexpr T2(T2##_raw raw) : x(T##_raw{raw.x}), y(T##_raw{raw.y}) {}                   \
        operator T2##_raw() const { return {x.bits, y.bits}; }                                 \
    };

// Defines a function of one number, and its twin for pairs, from an expression in a, b and c.
#define STREAMSCHED_NARROW_1(T, T2, one, two, value) \
    STREAMSCHED_INLINE T one(T a) { return value; }  \
    STREAMSCHED_INLINE T2 two(T2 a) { return {one(a.x), one(a.y)}; }
#define STREAMSCHED_NARROW_2(T, T2, one, two, value)     \
    STREAMSCHED_INLINE T one(T a, T b) { return value; } \
    STREAMSCHED_INLINE T2 two(T2 a, T2 b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define STREAMSCHED_NARROW_3(T, T2, one, two, value)          \
    STREAMSCHED_INLINE T one(T a, T b, T c) { return value; } \
    STREAMSCHED_INLINE T2 two(T2 a, T2 b, T2 c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }

#define STREAMSCHED_NARROW_OPERATOR(T, T2, op, one, two)                                \
    STREAMSCHED_NARROW_2(T, T2, operator op, operator op, double(float(a)) op float(b)) \
    STREAMSCHED_NARROW_2(T, T2, one, two, a op b)                                       \
    STREAMSCHED_INLINE T& operator op##=(T& a, T b) { return a = a op b; }              \
    STREAMSCHED_INLINE T2& operator op##=(T2& a, T2 b) { return a = a op b; }
#define STREAMSCHED_NARROW_STEP(T, op, step)                         \
    STREAMSCHED_INLINE T& operator op(T& a) { return a = a + step; } \
    STREAMSCHED_INLINE T operator op(T& a, int) { T old = a; return op a, old; }

#define STREAMSCHED_NARROW_ARITHMETIC(T, T2)                                             \
    STREAMSCHED_NARROW_OPERATOR(T, T2, +, __hadd, __hadd2)                               \
    STREAMSCHED_NARROW_OPERATOR(T, T2, -, __hsub, __hsub2)                               \
    STREAMSCHED_NARROW_OPERATOR(T, T2, *, __hmul, __hmul2)                               \
    STREAMSCHED_NARROW_OPERATOR(T, T2, /, __hdiv, __h2div)                               \
    STREAMSCHED_INLINE T2 __hdiv2(T2 a, T2 b) { return a / b; }                          \
    STREAMSCHED_NARROW_STEP(T, ++, T(1)) STREAMSCHED_NARROW_STEP(T2, ++, T2(1, 1))       \
    STREAMSCHED_NARROW_STEP(T, --, T(-1)) STREAMSCHED_NARROW_STEP(T2, --, T2(-1, -1))    \
    STREAMSCHED_NARROW_1(T, T2, operator+, operator+, a)                                 \
    STREAMSCHED_NARROW_1(T, T2, operator-, operator-, (a.bits ^= 0x8000, a))             \
    STREAMSCHED_NARROW_1(T, T2, __hneg, __hneg2, -a)                                     \
    STREAMSCHED_NARROW_1(T, T2, __habs, __habs2, (a.bits &= 0x7fff, a))                  \
    STREAMSCHED_NARROW_2(T, T2, __hmin, __hmin2, fminf(a, b))                            \
    STREAMSCHED_NARROW_2(T, T2, __hmax, __hmax2, fmaxf(a, b))                            \
    STREAMSCHED_NARROW_3(T, T2, __hfma, __hfma2, double(float(a)) * float(b) + float(c)) \
    STREAMSCHED_INLINE T atomicAdd(T* address, T value) {                                \
        auto add = [=](unsigned short old) { return (T(T##_raw{old}) + value).bits; };   \
        return T##_raw{streamsched::update(&address->bits, add)};                        \
    }                                                                                    \
    STREAMSCHED_INLINE T2 atomicAdd(T2* address, T2 value) {                             \
        return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};       \
    }

#define STREAMSCHED_NARROW_COMPARISON(T, T2, op, name)                                   \
    STREAMSCHED_INLINE bool operator op(T a, T b) { return float(a) op float(b); }       \
    STREAMSCHED_INLINE bool operator op(T2 a, T2 b) { return a.x op b.x && a.y op b.y; } \
    STREAMSCHED_NARROW_TESTS(T, T2, op, name)

#define STREAMSCHED_NARROW_COMPARISONS(T, T2)                                                 \
    STREAMSCHED_INLINE bool __hisnan(T a) { return isnan(float(a)); }                         \
    STREAMSCHED_INLINE T2 __hisnan2(T2 a) { return {__hisnan(a.x), __hisnan(a.y)}; }          \
    STREAMSCHED_INLINE int __hisinf(T a) { return __builtin_isinf_sign(float(a)); }           \
    STREAMSCHED_NARROW_COMPARISON(T, T2, ==, eq) STREAMSCHED_NARROW_COMPARISON(T, T2, !=, ne) \
    STREAMSCHED_NARROW_COMPARISON(T, T2, <, lt) STREAMSCHED_NARROW_COMPARISON(T, T2, <=, le)  \
    STREAMSCHED_NARROW_COMPARISON(T, T2, >, gt) STREAMSCHED_NARROW_COMPARISON(T, T2, >=, ge)


#define STREAMSCHED_NARROW_CONVERSIONS(T, T2, name)                                  \
    STREAMSCHED_INLINE T __float2##name##_rn(float a) { return a; }                  \
    STREAMSCHED_INLINE T __float2##name(float a) { return a; }                       \
    STREAMSCHED_INLINE T __double2##name(double a) { return a; }                     \
    STREAMSCHED_INLINE float __##name##2float(T a) { return a; }                     \
    STREAMSCHED_BITS(__##name##_as_ushort, unsigned short, T)                        \
    STREAMSCHED_BITS(__##name##_as_short, short, T)                                  \
    STREAMSCHED_BITS(__ushort_as_##name, T, unsigned short)                          \
    STREAMSCHED_BITS(__short_as_##name, T, short)                                    \
    STREAMSCHED_INLINE T2 make_##name##2(T a, T b) { return {a, b}; }                \
    STREAMSCHED_INLINE T2 __halves2##name##2(T a, T b) { return {a, b}; }            \
    STREAMSCHED_INLINE T2 __##name##2##name##2(T a) { return {a, a}; }               \
    STREAMSCHED_INLINE T2 __float2##name##2_rn(float a) { return {a, a}; }           \
    STREAMSCHED_INLINE T2 __floats2##name##2_rn(float a, float b) { return {a, b}; } \
    STREAMSCHED_INLINE T2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }     \
    STREAMSCHED_INLINE float2 __##name##22float2(T2 a) { return {a.x, a.y}; }        \
    STREAMSCHED_INLINE T __low2##name(T2 a) { return a.x; }                          \
    STREAMSCHED_INLINE T __high2##name(T2 a) { return a.y; }                         \
    STREAMSCHED_INLINE T2 __low2##name##2(T2 a) { return {a.x, a.x}; }               \
    STREAMSCHED_INLINE T2 __high2##name##2(T2 a) { return {a.y, a.y}; }              \
    STREAMSCHED_INLINE T2 __lows2##name##2(T2 a, T2 b) { return {a.x, b.x}; }        \
    STREAMSCHED_INLINE T2 __highs2##name##2(T2 a, T2 b) { return {a.y, b.y}; }       \
    STREAMSCHED_INLINE T2 __lowhigh2highlow(T2 a) { return {a.y, a.x}; }             \
    STREAMSCHED_INLINE float __low2float(T2 a) { return a.x; }                       \
    STREAMSCHED_INLINE float __high2float(T2 a) { return a.y; }

#define STREAMSCHED_NARROW(T, T2, name, Other, Fraction) \
    STREAMSCHED_NARROW_TYPES(T, T2, Other, Fraction)     \
    STREAMSCHED_NARROW_COMPARISONS(T, T2)                \
    STREAMSCHED_NARROW_ARITHMETIC(T, T2)                 \
    STREAMSCHED_NARROW_CONVERSIONS(T, T2, name)          \
    STREAMSCHED_NARROW_FUNCTIONS(T, T2)                  \
    STREAMSCHED_NARROW_ROUNDING(T, name)
