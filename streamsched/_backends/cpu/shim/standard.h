// What <cmath>, <cstddef> and their kin put into namespace std.

#pragma once

#define STREAMSCHED_USING(name) using ::name;

namespace std {
STREAMSCHED_EACH_UNARY(STREAMSCHED_USING)
STREAMSCHED_EACH_BINARY(STREAMSCHED_USING)
using ::abs, ::fma, ::fmax, ::fmin, ::frexp, ::ldexp, ::lrint, ::lround, ::modf;
using ::isfinite, ::isinf, ::isnan, ::signbit;
using ::free, ::malloc, ::memcpy, ::memset, ::printf, ::ptrdiff_t, ::size_t;
}  // namespace std
