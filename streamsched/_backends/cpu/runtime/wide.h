/* What the kernels from translate/wide.py are made of. They need AVX2. */
#pragma once

#include "prelude.h"

typedef u32 Vector __attribute__((vector_size(32)));
typedef u64 Pairs __attribute__((vector_size(32)));
typedef f32 Floats __attribute__((vector_size(32)));
typedef s64 Bits __attribute__((vector_size(32)));

#define ALIGNED_AS_VECTOR __attribute__((aligned(32)))
/* Unrolled first, it would no longer be a loop to vectorise. */
#define EIGHT _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (s64 i = 0; i < 8; ++i)
#define EACH_RUNNING                                                                               \
    for (s64 rest = mask, i; rest && (i = __builtin_ctz(rest), 1); rest &= rest - 1)
#define LIKELY(condition) __builtin_expect(condition, 1)
#define RUNS (mask & LANE_BITS[i])
#define LANE                                                                                       \
    const s64 lane = first + i;                                                                    \
    char* const L = stack + lane * STACK + FRAMES;

static const u32 LANE_BITS[8] = {1, 2, 4, 8, 16, 32, 64, 128};

/* Of the eight lanes from `first`, those that wait at a place. */
INLINE u32 lanes_at(const Warp* W, s64 first, u64 place) {
    u32 lanes = 0;
    EIGHT lanes |= W->place[first + i] == place ? LANE_BITS[i] : 0;
    return lanes;
}

INLINE u32 true_lanes(const pred* values) {
    return __builtin_ia32_movmskps256((Floats)(*(const Vector*)values << 31));
}

/* Whether eight addresses or indices are `step` apart, without wrapping around. */
INLINE int in_row_32(const u32* addresses, u32 step) {
    Bits errors =
        (Bits)(*(const Vector*)addresses - addresses[0] - (Vector){0, 1, 2, 3, 4, 5, 6, 7} * step);
    return __builtin_ia32_ptestz256(errors, errors) &&
           (s32)(addresses[0] ^ (addresses[0] + 7 * step)) >= 0;
}

INLINE int in_row_64(const u64* addresses, u64 step) {
    const Pairs* halves = (const Pairs*)addresses;
    Pairs expected = addresses[0] + (Pairs){0, 1, 2, 3} * step;
    Bits errors = (Bits)((halves[0] ^ expected) | (halves[1] ^ (expected + 4 * step)));
    return __builtin_ia32_ptestz256(errors, errors);
}
