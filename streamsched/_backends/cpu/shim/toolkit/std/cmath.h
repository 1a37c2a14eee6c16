// <cuda/std/cmath>

#pragma once

namespace cuda::std {

using ::abs, ::isfinite, ::isinf, ::isnan, ::signbit;
using ::acos, ::acosf, ::acosh, ::acoshf, ::asin, ::asinf, ::asinh, ::asinhf, ::atan, ::atanf;
using ::atan2, ::atan2f, ::atanh, ::atanhf, ::cbrt, ::cbrtf, ::ceil, ::ceilf;
using ::copysign, ::copysignf, ::cos, ::cosf, ::cosh, ::coshf, ::erf, ::erff, ::erfc, ::erfcf;
using ::exp, ::expf, ::exp2, ::exp2f, ::expm1, ::expm1f, ::fabs, ::fabsf, ::fdim, ::fdimf;
using ::floor, ::floorf, ::fma, ::fmaf, ::fmax, ::fmaxf, ::fmin, ::fminf, ::fmod, ::fmodf;
using ::frexp, ::frexpf, ::hypot, ::hypotf, ::ilogb, ::ilogbf, ::ldexp, ::ldexpf;
using ::lgamma, ::lgammaf, ::llrint, ::llrintf, ::llround, ::llroundf, ::log, ::logf;
using ::log10, ::log10f, ::log1p, ::log1pf, ::log2, ::log2f, ::logb, ::logbf, ::lrint, ::lrintf;
using ::lround, ::lroundf, ::modf, ::modff, ::nearbyint, ::nearbyintf, ::nextafter, ::nextafterf;
using ::pow, ::powf, ::remainder, ::remainderf, ::remquo, ::remquof, ::rint, ::rintf;
using ::round, ::roundf, ::scalbn, ::scalbnf, ::sin, ::sinf, ::sinh, ::sinhf, ::sqrt, ::sqrtf;
using ::tan, ::tanf, ::tanh, ::tanhf, ::tgamma, ::tgammaf, ::trunc, ::truncf;

}  // namespace cuda::std
