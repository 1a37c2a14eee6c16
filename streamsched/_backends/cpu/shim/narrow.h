// What half and bfloat16 share. Each operation is done in double precision and rounded once.

#pragma once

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
};

}  // namespace streamsched

#define STREAMSCHED_NARROW_OPERATOR(T, T2, op, name)                                        \
    STREAMSCHED_INLINE T operator op(T a, T b) { return double(float(a)) op float(b); }     \
    STREAMSCHED_INLINE T2 operator op(T2 a, T2 b) { return {a.x op b.x, a.y op b.y}; }      \
    STREAMSCHED_INLINE T& operator op##=(T& a, T b) { return a = a op b; }                  \
    STREAMSCHED_INLINE T2& operator op##=(T2& a, T2 b) { return a = a op b; }               \
    STREAMSCHED_INLINE T name(T a, T b) { return a op b; }                                  \
    STREAMSCHED_INLINE T2 name##2(T2 a, T2 b) { return a op b; }
#define STREAMSCHED_NARROW_COMPARISON(T, op, name)                                 \
    STREAMSCHED_INLINE bool operator op(T a, T b) { return float(a) op float(b); } \
    STREAMSCHED_INLINE bool name(T a, T b) {                                       \
        return a op b && !isnan(float(a)) && !isnan(float(b));                     \
    }
#define STREAMSCHED_NARROW_FUNCTION(T, T2, name)                           \
    STREAMSCHED_INLINE T h##name(T a) { return name(double(float(a))); }   \
    STREAMSCHED_INLINE T2 h2##name(T2 a) { return {h##name(a.x), h##name(a.y)}; }

// `name` is the type as the names of conversions spell it.
#define STREAMSCHED_NARROW(T, T2, name, Fraction)                                                \
    struct T {                                                                                   \
        unsigned short bits;                                                                     \
        T() = default;                                                                           \
        template <class U, class = streamsched::Promoted<U>>                                     \
        T(U value) : bits(streamsched::Format<Fraction>::narrow(value)) {}                       \
        operator float() const { return streamsched::Format<Fraction>::widen(bits); }            \
    };                                                                                           \
    struct alignas(4) T2 { T x, y; };                                                            \
    STREAMSCHED_NARROW_OPERATOR(T, T2, +, __hadd)                                                \
    STREAMSCHED_NARROW_OPERATOR(T, T2, -, __hsub)                                                \
    STREAMSCHED_NARROW_OPERATOR(T, T2, *, __hmul)                                                \
    STREAMSCHED_NARROW_OPERATOR(T, T2, /, __hdiv)                                                \
    STREAMSCHED_NARROW_COMPARISON(T, ==, __heq) STREAMSCHED_NARROW_COMPARISON(T, !=, __hne)      \
    STREAMSCHED_NARROW_COMPARISON(T, <, __hlt) STREAMSCHED_NARROW_COMPARISON(T, <=, __hle)       \
    STREAMSCHED_NARROW_COMPARISON(T, >, __hgt) STREAMSCHED_NARROW_COMPARISON(T, >=, __hge)       \
    STREAMSCHED_NARROW_FUNCTION(T, T2, sqrt) STREAMSCHED_NARROW_FUNCTION(T, T2, rsqrt)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, exp) STREAMSCHED_NARROW_FUNCTION(T, T2, exp2)             \
    STREAMSCHED_NARROW_FUNCTION(T, T2, log) STREAMSCHED_NARROW_FUNCTION(T, T2, log2)             \
    STREAMSCHED_NARROW_FUNCTION(T, T2, sin) STREAMSCHED_NARROW_FUNCTION(T, T2, cos)              \
    STREAMSCHED_NARROW_FUNCTION(T, T2, floor) STREAMSCHED_NARROW_FUNCTION(T, T2, ceil)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, trunc) STREAMSCHED_NARROW_FUNCTION(T, T2, rint)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, tanh)                                                     \
    STREAMSCHED_INLINE T operator-(T a) { return a.bits ^= 0x8000, a; }                          \
    STREAMSCHED_INLINE T2 operator-(T2 a) { return {-a.x, -a.y}; }                               \
    STREAMSCHED_INLINE T __hneg(T a) { return -a; }                                              \
    STREAMSCHED_INLINE T2 __hneg2(T2 a) { return -a; }                                           \
    STREAMSCHED_INLINE T __habs(T a) { return a.bits &= 0x7fff, a; }                             \
    STREAMSCHED_INLINE T hrcp(T a) { return 1.0 / float(a); }                                    \
    STREAMSCHED_INLINE T __hmin(T a, T b) { return fminf(a, b); }                                \
    STREAMSCHED_INLINE T __hmax(T a, T b) { return fmaxf(a, b); }                                \
    STREAMSCHED_INLINE T2 __hmin2(T2 a, T2 b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }   \
    STREAMSCHED_INLINE T2 __hmax2(T2 a, T2 b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }   \
    STREAMSCHED_INLINE T __hfma(T a, T b, T c) { return double(float(a)) * float(b) + float(c); } \
    STREAMSCHED_INLINE T2 __hfma2(T2 a, T2 b, T2 c) {                                            \
        return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                   \
    }                                                                                            \
    STREAMSCHED_INLINE bool __hisnan(T a) { return isnan(float(a)); }                            \
    STREAMSCHED_INLINE int __hisinf(T a) { return __builtin_isinf_sign(float(a)); }              \
    STREAMSCHED_INLINE T __float2##name(float a) { return a; }                                   \
    STREAMSCHED_INLINE T __float2##name##_rn(float a) { return a; }                              \
    STREAMSCHED_INLINE T __double2##name(double a) { return a; }                                 \
    STREAMSCHED_INLINE T __int2##name##_rn(int a) { return a; }                                  \
    STREAMSCHED_INLINE T __uint2##name##_rn(unsigned a) { return a; }                            \
    STREAMSCHED_INLINE float __##name##2float(T a) { return a; }                                 \
    STREAMSCHED_TO_INTEGER(__##name##2int, int, float)                                           \
    STREAMSCHED_BITS(__##name##_as_ushort, unsigned short, T)                                    \
    STREAMSCHED_BITS(__##name##_as_short, short, T)                                              \
    STREAMSCHED_BITS(__ushort_as_##name, T, unsigned short)                                      \
    STREAMSCHED_BITS(__short_as_##name, T, short)                                                \
    STREAMSCHED_INLINE T2 make_##name##2(T a, T b) { return {a, b}; }                            \
    STREAMSCHED_INLINE T2 __halves2##name##2(T a, T b) { return {a, b}; }                        \
    STREAMSCHED_INLINE T2 __##name##2##name##2(T a) { return {a, a}; }                           \
    STREAMSCHED_INLINE T2 __float2##name##2_rn(float a) { return {a, a}; }                       \
    STREAMSCHED_INLINE T2 __floats2##name##2_rn(float a, float b) { return {a, b}; }             \
    STREAMSCHED_INLINE T2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                 \
    STREAMSCHED_INLINE float2 __##name##22float2(T2 a) { return {a.x, a.y}; }                    \
    STREAMSCHED_INLINE T __low2##name(T2 a) { return a.x; }                                      \
    STREAMSCHED_INLINE T __high2##name(T2 a) { return a.y; }                                     \
    STREAMSCHED_INLINE float __low2float(T2 a) { return a.x; }                                   \
    STREAMSCHED_INLINE float __high2float(T2 a) { return a.y; }                                  \
    STREAMSCHED_INLINE T atomicAdd(T* address, T value) {                                        \
        auto add = [=](unsigned short old) { return (__ushort_as_##name(old) + value).bits; };   \
        return __ushort_as_##name(streamsched::update(&address->bits, add));                     \
    }                                                                                            \
    STREAMSCHED_INLINE T2 atomicAdd(T2* address, T2 value) {                                     \
        return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};               \
    }
