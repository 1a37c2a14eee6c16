// <cuda_bf16.h> for hiprtc. Operators work through float, and a result is rounded when stored.
#pragma once

#define STREAMSCHED_INLINE __host__ __device__ inline

struct __nv_bfloat16 {
    unsigned short bits;

    __nv_bfloat16() = default;
    STREAMSCHED_INLINE __nv_bfloat16(float value) {
        unsigned wide = __builtin_bit_cast(unsigned, value);
        // Round to nearest even, which must not carry a NaN into an infinity.
        bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
    }
    STREAMSCHED_INLINE operator float() const {
        return __builtin_bit_cast(float, unsigned(bits) << 16);
    }
    STREAMSCHED_INLINE __nv_bfloat16& operator+=(float other) { return *this = *this + other; }
    STREAMSCHED_INLINE __nv_bfloat16& operator-=(float other) { return *this = *this - other; }
    STREAMSCHED_INLINE __nv_bfloat16& operator*=(float other) { return *this = *this * other; }
    STREAMSCHED_INLINE __nv_bfloat16& operator/=(float other) { return *this = *this / other; }
};

struct alignas(4) __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

STREAMSCHED_INLINE nv_bfloat16 __float2bfloat16(float value) { return value; }
STREAMSCHED_INLINE nv_bfloat16 __float2bfloat16_rn(float value) { return value; }
STREAMSCHED_INLINE float __bfloat162float(nv_bfloat16 value) { return value; }
STREAMSCHED_INLINE nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {x, y}; }
STREAMSCHED_INLINE float2 __bfloat1622float2(nv_bfloat162 pair) {
    return make_float2(pair.x, pair.y);
}
STREAMSCHED_INLINE nv_bfloat16 __hadd(nv_bfloat16 a, nv_bfloat16 b) { return a + b; }
STREAMSCHED_INLINE nv_bfloat16 __hsub(nv_bfloat16 a, nv_bfloat16 b) { return a - b; }
STREAMSCHED_INLINE nv_bfloat16 __hmul(nv_bfloat16 a, nv_bfloat16 b) { return a * b; }
STREAMSCHED_INLINE nv_bfloat16 __hdiv(nv_bfloat16 a, nv_bfloat16 b) { return a / b; }
STREAMSCHED_INLINE nv_bfloat16 __hneg(nv_bfloat16 a) { return -a; }
STREAMSCHED_INLINE nv_bfloat16 __hfma(nv_bfloat16 a, nv_bfloat16 b, nv_bfloat16 c) {
    return __builtin_fmaf(a, b, c);
}

#undef STREAMSCHED_INLINE
