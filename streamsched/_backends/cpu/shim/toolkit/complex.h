// <cuComplex.h>

#pragma once

using cuFloatComplex = float2;
using cuDoubleComplex = double2;
using cuComplex = cuFloatComplex;

#define STREAMSCHED_COMPLEX(C, T, s)                                                               \
    STREAMSCHED_INLINE C make_##C(T real, T imaginary) { return {real, imaginary}; }               \
    STREAMSCHED_INLINE T cuCreal##s(C a) { return a.x; }                                           \
    STREAMSCHED_INLINE T cuCimag##s(C a) { return a.y; }                                           \
    STREAMSCHED_INLINE T cuCabs##s(C a) { return hypot(a.x, a.y); }                                \
    STREAMSCHED_INLINE C cuConj##s(C a) { return {a.x, -a.y}; }                                    \
    STREAMSCHED_INLINE C cuCadd##s(C a, C b) { return {a.x + b.x, a.y + b.y}; }                    \
    STREAMSCHED_INLINE C cuCsub##s(C a, C b) { return {a.x - b.x, a.y - b.y}; }                    \
    STREAMSCHED_INLINE C cuCmul##s(C a, C b) {                                                     \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                                     \
    }                                                                                              \
    STREAMSCHED_INLINE C cuCfma##s(C a, C b, C c) { return cuCadd##s(cuCmul##s(a, b), c); }        \
    /* Scaled first, so that the squares cannot overflow. */                                       \
    STREAMSCHED_INLINE C cuCdiv##s(C a, C b) {                                                     \
        T scale = fabs(b.x) + fabs(b.y);                                                           \
        b = {b.x / scale, -b.y / scale};                                                           \
        a = cuCmul##s({a.x / scale, a.y / scale}, b);                                              \
        T square = b.x * b.x + b.y * b.y;                                                          \
        return {a.x / square, a.y / square};                                                       \
    }

STREAMSCHED_COMPLEX(cuFloatComplex, float, f)
STREAMSCHED_COMPLEX(cuDoubleComplex, double, )

STREAMSCHED_INLINE cuComplex make_cuComplex(float real, float imaginary) {
    return {real, imaginary};
}
STREAMSCHED_INLINE cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
STREAMSCHED_INLINE cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) {
    return {float(a.x), float(a.y)};
}
