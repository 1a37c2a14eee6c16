/* The instructions that take more than one expression of C. Kernels and the runtime include it. */
#pragma once

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline, unused))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define BIT_CAST(name, From, To)                                                                   \
    INLINE To name(From value) {                                                                   \
        union {                                                                                    \
            From from;                                                                             \
            To to;                                                                                 \
        } both = {value};                                                                          \
        return both.to;                                                                            \
    }
BIT_CAST(from_f32, u32, f32)
BIT_CAST(from_f64, u64, f64)
BIT_CAST(bits_f32, f32, u32)
BIT_CAST(bits_f64, f64, u64)

/* Narrow floats */

INLINE f32 from_bf16(u16 bits) { return from_f32((u32)bits << 16); }
INLINE f32 from_tf32(u32 bits) { return from_f32(bits & ~0x1fffu); }
INLINE f32 from_f16(u16 bits) {
    u32 rest = bits & 0x7fff, ends = (u32)(bits & 0x8000) << 16 | (rest >= 0x7c00) * 0x7f800000;
    return from_f32(bits_f32(from_f32(rest << 13) * 0x1p112f) | ends);
}
INLINE f32 from_e5m2(u8 bits) { return from_f16(bits << 8); }
INLINE f32 from_e4m3(u8 bits) {
    u16 half = (bits & 0x80) << 8 | (bits & 0x7f) << 7;
    return (bits & 0x7f) == 0x7f ? __builtin_nanf("") : from_f16(half) * 256;
}

INLINE u16 flush_f16(u16 bits) { return bits & 0x7c00 ? bits : bits & 0x8000; }
INLINE u16 flush_bf16(u16 bits) { return bits & 0x7f80 ? bits : bits & 0x8000; }
INLINE f32 flush_f32(f32 a) {
    return __builtin_fabsf(a) < 0x1p-126f ? __builtin_copysignf(0, a) : a;
}
INLINE f64 flush_f64(f64 a) { return __builtin_fabs(a) < 0x1p-1022 ? __builtin_copysign(0, a) : a; }

/* Rounding */

/* An inexact sum gets an odd last bit, so that rounding it again to fewer bits is right. */
INLINE f64 odd_sum(f64 a, f64 b) {
    f64 sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    u64 bits = bits_f64(sum), is_inexact = __builtin_fabs(error) > 0;
    return from_f64((bits - (is_inexact & (bits ^ bits_f64(error)) >> 63)) | is_inexact);
}

/* Only when rounding down do equal and opposite numbers add up to a negative zero. */
INLINE f64 exact_sum(f64 a, f64 b, int rounding) {
    return rounding == DOWN ? -odd_sum(-a, -b) : odd_sum(a, b);
}

INLINE f32 round_f32(f64 value, int rounding) {
    f32 near = value;
    u32 is_short = __builtin_fabs(near) < __builtin_fabs(value);
    u32 is_long = __builtin_fabs(near) > __builtin_fabs(value);
    u32 outwards = rounding == DOWN ? value < 0 : rounding == UP ? value > 0 : 0;
    if (rounding == NEAREST) return near;
    return from_f32(bits_f32(near) + (outwards & is_short) - (~outwards & is_long));
}

/* Within one unit in the last place. A call of the C library would cost more than all of this. */
INLINE f32 power_of_two(f32 x) {
    x = x < -160 ? -160 : x, x = x > 130 ? 130 : x;
    f32 shifted = x + 0x1.8p23f, f = x - (shifted - 0x1.8p23f);
    f32 sum = __builtin_fmaf(f, 1.5252734e-5f, 1.5403530e-4f);
    sum = __builtin_fmaf(f, __builtin_fmaf(f, sum, 1.3333558e-3f), 9.6181291e-3f);
    sum = __builtin_fmaf(f, __builtin_fmaf(f, sum, 5.5504109e-2f), 2.4022651e-1f);
    sum = __builtin_fmaf(f, __builtin_fmaf(f, sum, 6.9314718e-1f), 1);
    s32 whole = bits_f32(shifted) - 0x4b400000, half = whole >> 1;
    return sum * from_f32((u32)(half + 127) << 23) * from_f32((u32)(whole - half + 127) << 23);
}

#define FLOAT_INSTRUCTIONS(T)                                                                      \
    /* Each order of the operands gives the second, if they are zeros or one is a NaN. */          \
    INLINE T min_##T(T a, T b) {                                                                   \
        T first = a < b ? a : b, second = b < a ? b : a;                                           \
        return UNLIKELY(__builtin_isunordered(a, b))                                               \
                   ? (a != a ? b : a)                                                              \
                   : from_##T(bits_##T(first) | bits_##T(second));                                 \
    }                                                                                              \
    INLINE T max_##T(T a, T b) { return -min_##T(-a, -b); }                                        \
    INLINE T saturate_##T(T a) { return a = a > 0 ? a : 0, a < 1 ? a : 1; }                        \
    INLINE T relu_##T(T a) { return a <= 0 ? 0 : a; }
FLOAT_INSTRUCTIONS(f32)
FLOAT_INSTRUCTIONS(f64)

/* Integers. Those of any width come extended to 64 bits. */

INLINE s64 clamp(s128 value, s128 least, s128 most) {
    return value < least ? least : value > most ? most : value;
}

INLINE u64 low_bits(u32 count) { return count > 63 ? ~0ull : (1ull << count) - 1; }

INLINE u64 extract_unsigned(u64 a, u8 position, u8 length) {
    return position > 63 ? 0 : a >> position & low_bits(length);
}

INLINE s64 extract_signed(s64 a, u8 position, u8 length) {
    u32 spare = length > 63 ? 0 : 64 - length;
    return length ? (s64)((u64)(a >> (position > 63 ? 63 : position)) << spare) >> spare : 0;
}

INLINE u64 insert_bits(u64 a, u64 into, u8 position, u8 length) {
    return position > 63 ? into : into ^ ((into ^ a << position) & low_bits(length) << position);
}

INLINE u64 reverse_bits(u64 a) {
    a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
    a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
    return __builtin_bswap64((a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f));
}

INLINE u32 bit_length(u64 a) { return a ? 64 - __builtin_clzll(a) : 0; }

INLINE u32 shift_to_top(u64 a, u32 width) { return a ? width - bit_length(a) : ~0u; }

INLINE u32 find_set(u32 mask, u32 base, s32 offset) {
    if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
    for (s32 step = offset > 0 ? 1 : -1; base < 32; base += step)
        if (mask >> base & 1 && !(offset -= step)) return base;
    return ~0u;
}

INLINE u32 pick_byte(u64 bytes, u32 selector) {
    s8 byte = bytes >> 8 * (selector & 7);
    return (u8)(selector & 8 ? byte >> 7 : byte);
}

INLINE u32 permute(u32 a, u32 b, u32 c) {
    u64 bytes = (u64)b << 32 | a;
    return pick_byte(bytes, c) | pick_byte(bytes, c >> 4) << 8 | pick_byte(bytes, c >> 8) << 16 |
           pick_byte(bytes, c >> 12) << 24;
}

/* An mbarrier has its phase at the top, then the arrivals that it expects, and those pending. */

INLINE u64 barrier_of(u64 count) { return count << 32 | count; }

INLINE u64 after_arrivals(u64 state, u32 count) {
    return (u32)state != count ? state - count
                               : (state >> 32 ^ 1u << 31) << 32 | (state >> 32 & 0xfffff);
}
