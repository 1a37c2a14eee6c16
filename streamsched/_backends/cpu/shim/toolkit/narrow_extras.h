// The functions of half and bfloat16 that few kernels use. narrow.h has the rest, and the terms.

#pragma once

#ifdef STREAMSCHED_USES_NARROW_FUNCTIONS
#define STREAMSCHED_NARROW_ROUNDED(T, T2, op, name)            \
    STREAMSCHED_NARROW_2(T, T2, name##_rn, name##2_rn, a op b) \
    STREAMSCHED_NARROW_2(T, T2, name##_sat, name##2_sat, __saturatef(a op b))
#define STREAMSCHED_NARROW_FUNCTION(T, T2, name) \
    STREAMSCHED_NARROW_1(T, T2, h##name, h2##name, name(double(float(a))))
#define STREAMSCHED_NARROW_FUNCTIONS(T, T2)                                                      \
    STREAMSCHED_NARROW_ROUNDED(T, T2, +, __hadd) STREAMSCHED_NARROW_ROUNDED(T, T2, -, __hsub)    \
    STREAMSCHED_NARROW_ROUNDED(T, T2, *, __hmul)                                                 \
    STREAMSCHED_NARROW_1(T, T2, hrcp, h2rcp, 1.0 / float(a))                                     \
    STREAMSCHED_NARROW_2(T, T2, __hmin_nan, __hmin2_nan, a != a ? a : b != b ? b : __hmin(a, b)) \
    STREAMSCHED_NARROW_2(T, T2, __hmax_nan, __hmax2_nan, a != a ? a : b != b ? b : __hmax(a, b)) \
    STREAMSCHED_NARROW_3(T, T2, __hfma_sat, __hfma2_sat, __saturatef(__hfma(a, b, c)))           \
    STREAMSCHED_NARROW_3(T, T2, __hfma_relu, __hfma2_relu, __hmax_nan(__hfma(a, b, c), T(0)))    \
    STREAMSCHED_INLINE T2 __hcmadd(T2 a, T2 b, T2 c) {                                           \
        return {__hfma(-a.y, b.y, __hfma(a.x, b.x, c.x)),                                        \
                __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};                                        \
    }                                                                                            \
    STREAMSCHED_NARROW_FUNCTION(T, T2, sqrt) STREAMSCHED_NARROW_FUNCTION(T, T2, rsqrt)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, exp) STREAMSCHED_NARROW_FUNCTION(T, T2, exp2)             \
    STREAMSCHED_NARROW_FUNCTION(T, T2, exp10) STREAMSCHED_NARROW_FUNCTION(T, T2, log)            \
    STREAMSCHED_NARROW_FUNCTION(T, T2, log2) STREAMSCHED_NARROW_FUNCTION(T, T2, log10)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, sin) STREAMSCHED_NARROW_FUNCTION(T, T2, cos)              \
    STREAMSCHED_NARROW_FUNCTION(T, T2, floor) STREAMSCHED_NARROW_FUNCTION(T, T2, ceil)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, trunc) STREAMSCHED_NARROW_FUNCTION(T, T2, rint)           \
    STREAMSCHED_NARROW_FUNCTION(T, T2, tanh)                                                     \
    STREAMSCHED_NARROW_1(T, T2, htanh_approx, h2tanh_approx, htanh(a))
#else
#define STREAMSCHED_NARROW_FUNCTIONS(T, T2)
#endif

#ifdef STREAMSCHED_USES_NARROW_TESTS
// For pairs: 1 or 0 for each, a mask of 16 bits for each, and whether both hold.
#define STREAMSCHED_NARROW_TEST(T, T2, name, holds)                               \
    STREAMSCHED_INLINE bool __h##name(T a, T b) { return holds; }                 \
    STREAMSCHED_INLINE T2 __h##name##2(T2 a, T2 b) {                              \
        return {__h##name(a.x, b.x), __h##name(a.y, b.y)};                        \
    }                                                                             \
    STREAMSCHED_INLINE unsigned __h##name##2_mask(T2 a, T2 b) {                   \
        return 0xffffu * __h##name(a.x, b.x) + 0xffff0000u * __h##name(a.y, b.y); \
    }                                                                             \
    STREAMSCHED_INLINE bool __hb##name##2(T2 a, T2 b) { return __h##name##2_mask(a, b) == ~0u; }
#define STREAMSCHED_NARROW_TESTS(T, T2, op, name)                                \
    STREAMSCHED_NARROW_TEST(T, T2, name, a op b && !__hisnan(a) && !__hisnan(b)) \
    STREAMSCHED_NARROW_TEST(T, T2, name##u, a op b || __hisnan(a) || __hisnan(b))
#else
#define STREAMSCHED_NARROW_TESTS(T, T2, op, name)
#endif

#ifdef STREAMSCHED_USES_NARROW_ROUNDING
#define STREAMSCHED_NARROW_FROM(T, function, From)                                          \
    STREAMSCHED_INLINE T function##_rz(From a) { return T##_raw{T::Format::narrow(a, 0)}; } \
    STREAMSCHED_INLINE T function##_ru(From a) { return T##_raw{T::Format::narrow(a, 1)}; } \
    STREAMSCHED_INLINE T function##_rd(From a) { return T##_raw{T::Format::narrow(a, -1)}; }
#define STREAMSCHED_NARROW_INTEGER(T, name, Integer, integer)               \
    STREAMSCHED_NARROW_FROM(T, __##integer##2##name, Integer)               \
    STREAMSCHED_INLINE T __##integer##2##name##_rn(Integer a) { return a; } \
    STREAMSCHED_TO_INTEGER(__##name##2##integer, Integer, float)
#define STREAMSCHED_NARROW_ROUNDING(T, name)                             \
    STREAMSCHED_NARROW_FROM(T, __float2##name, float)                    \
    STREAMSCHED_NARROW_INTEGER(T, name, short, short)                    \
    STREAMSCHED_NARROW_INTEGER(T, name, unsigned short, ushort)          \
    STREAMSCHED_NARROW_INTEGER(T, name, int, int)                        \
    STREAMSCHED_NARROW_INTEGER(T, name, unsigned, uint)                  \
    STREAMSCHED_NARROW_INTEGER(T, name, long long, ll)                   \
    STREAMSCHED_NARROW_INTEGER(T, name, streamsched::u64, ull)           \
    STREAMSCHED_INLINE signed char __##name##2char_rz(T a) { return a; } \
    STREAMSCHED_INLINE unsigned char __##name##2uchar_rz(T a) { return a; }
#else
#define STREAMSCHED_NARROW_ROUNDING(T, name)
#endif
